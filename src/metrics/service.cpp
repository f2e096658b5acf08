#include "metrics/service.h"

#include <algorithm>
#include <ranges>

#include "metrics/backoff.h"
#include "metrics/delegator.h"
#include "metrics/prefetcher.h"
#include "metrics/reply.h"
#include "metrics/spot_check.h"
#include "metrics/victoria.h"

namespace precis::metrics {
namespace {

using State = TrackedQuery::State;

constexpr auto kExactAfterBrokenBound = std::chrono::minutes(10);
constexpr auto kRetryLimit = std::chrono::minutes(2);
constexpr int kRetriesAfterEviction = 3;
constexpr std::string_view kCheaperUpstream = "the upstream answers this for less than reading its samples costs";

[[noreturn]] void not_followed(std::string_view parameter) {
  fail(ErrorCode::Unsupported,
       "precis does not follow the parameter '" + std::string(parameter) + "' for this upstream");
}

// An upstream that is away makes forwarding fail too, and a read that was cut is more likely chance than other faults.
bool keeps_failing(const State& state) {
  if (state.failure.code == ErrorCode::Unavailable) return false;
  return state.failures >= kFailuresForgiven + (state.failure.code == ErrorCode::Corrupt ? 1 : 0);
}

bool wants_export(const QueryRequest& request, const Declarations& declarations) {
  static const planner::WorkloadQuery undeclared;
  const planner::WorkloadQuery* found = declarations.find(request.query, request.times.step);
  const planner::WorkloadQuery& declared = found != nullptr ? *found : undeclared;
  return is_worth_exporting(request.times.step, request.accuracy.value_or(declared.accuracy), declared.pin);
}

planner::Workload beside_upstream(planner::Workload workload) {
  if (!workload.deployment.raw_data_retained && workload.has_metric_queries()) {
    fail(ErrorCode::Unsupported, "the upstream retains the raw samples, so 'raw_data_retained' must be true");
  }
  return workload;
}

// The request as the engine must take it to answer as this upstream does. Fails if it cannot.
QueryRequest for_engine(QueryRequest request, const Profile& profile) {
  if (!request.passed.empty()) not_followed(request.passed.front().first);
  if (profile.evaluator == promql::Evaluator::OtherPromQL) {
    fail(ErrorCode::Unsupported, "the upstream is not a Prometheus that precis knows, so only it can evaluate a query");
  }
  if (!profile.dialect.takes_lookback_delta) request.lookback = 0;
  if (profile.victoria) request.times = victoria_evaluation(request, profile);
  return request;
}

}  // namespace

Service::Service(const http::Client& upstream, const Settings& settings, planner::Workload workload)
    : runner_(std::make_unique<Runner>(upstream, settings, beside_upstream(std::move(workload)))),
      prefetcher_(std::make_unique<Prefetcher>(*runner_)),
      delegator_(std::make_unique<Delegator>(runner_->store, runner_->settings, runner_->meters)),
      spot_check_(std::make_unique<SpotCheck>(
          upstream, runner_->meters, [this](const auto&... arguments) { return value_or_fail(answer(arguments...)); })),
      retries_(std::make_unique<Scheduler>(1)) {}

Service::~Service() = default;

Result<Answer> Service::answer(const http::Headers& identity, const QueryRequest& request,
                               const Cancellation& cancellation) {
  const Instant arrived = Clock::now();
  const std::shared_ptr<Tenant> tenant = runner_->store.tenant(identity);
  std::optional<promql::MemoryBudget::Overdraft> overdraft;
  if (request.strict) overdraft.emplace();
  Result<Answer> answer = attempt([&] { return choose(tenant, request, arrived, cancellation); });
  for (int retry = 0; retry < kRetriesAfterEviction && !answer && promql::MemoryBudget::is_shortage(answer.error());
       ++retry) {
    const std::uint64_t evictions = runner_->meters.evictions;
    runner_->store.enforce_limit();
    if (runner_->meters.evictions == evictions) break;
    answer = attempt([&] { return choose(tenant, request, arrived, cancellation); });
  }
  tenant->note_reply();
  runner_->store.enforce_limit();
  if (answer) spot_check_->consider(identity, request, *answer);
  return answer;
}

Instant Service::not_before(const QueryRequest& request, Instant arrived) const {
  if (request.not_before && !request.is_check) return *request.not_before;
  return arrived - clock_span(request.is_alert || request.is_check ? 0 : runner_->settings.max_staleness);
}

Answer Service::choose(const std::shared_ptr<Tenant>& tenant, const QueryRequest& request, Instant arrived,
                       const Cancellation& cancellation) {
  spot_check_->require_trusted(request.query);
  if (!tenant->has_asked.exchange(true) && !request.strict && !runner_->store.may_welcome_identity()) {
    fail(ErrorCode::Unsupported, "too many new identities: does a header differ in every request?");
  }
  const std::shared_ptr<const Sighting> sighting = tenant->watch.look(Instant::min(), cancellation);
  if (request.limit == 0) return evaluate_or_delegate(tenant, request, *sighting, arrived, cancellation);

  const Profile& profile = *sighting->profile;
  if (profile.evaluator != promql::Evaluator::Prometheus) not_followed("limit");
  QueryRequest unlimited = request;
  unlimited.limit = 0;
  unlimited.encoding = http::Encoding::Identity;
  Answer answer = evaluate_or_delegate(tenant, unlimited, *sighting, arrived, cancellation);
  const std::string& warning = profile.dialect.limit_warning;
  http::BodyWriter body(request.encoding);
  body.append(warning.empty() ? std::move(answer.body) : limit_series(std::move(answer.body), request.limit, warning));
  answer.body = std::move(body).finish();
  return answer;
}

Answer Service::evaluate_or_delegate(const std::shared_ptr<Tenant>& tenant, const QueryRequest& request,
                                     const Sighting& sighting, Instant arrived, const Cancellation& cancellation) {
  const Profile& profile = *sighting.profile;
  // A Prometheus ignores these parameters, but whatever stands in front of it may not.
  const bool is_puzzling = !request.passed.empty() && sighting.is_watched && !profile.victoria;
  const bool may_delegate = request.times.is_range() && !request.strict && !is_puzzling;
  const auto delegate = [&] { return delegator_->answer(tenant, request, not_before(request, arrived), cancellation); };
  const bool prefers_upstream = profile.victoria ? !wants_export(request, runner_->declarations.now())
                                                 : profile.evaluator == promql::Evaluator::OtherPromQL;
  if (may_delegate && prefers_upstream) return delegate();

  Result<Answer> own = attempt([&] {
                         return serve(tenant, for_engine(request, profile), arrived, cancellation);
                       }).and_then(std::identity());
  // A look on the way has shown another server than the one that the request was read for.
  if (tenant->watch.look(Instant::min(), cancellation)->profile != sighting.profile) {
    return choose(tenant, request, arrived, cancellation);
  }
  if (own || !may_delegate || own.error().code != ErrorCode::Unsupported ||
      (own.error().message == kCheaperUpstream && !profile.victoria)) {
    return value_or_fail(std::move(own));
  }
  Result<Answer> delegated = attempt(delegate);
  if (delegated) return *std::move(delegated);
  const auto& [code, cause] = delegated.error();
  fail(code, cause == own.error().message ? cause : own.error().message + "; " + cause);
}

std::optional<Error> Service::standing_failure(const std::shared_ptr<Tenant>& tenant, TrackedQuery& query,
                                               const QueryRequest& request) {
  if (request.strict || request.is_check) return std::nullopt;
  return query.with_state([&](State& state) -> std::optional<Error> {
    if (!keeps_failing(state)) return std::nullopt;
    if (Clock::now() < state.paused_until) return state.failure;
    state.paused_until = Clock::now() + kRetryLimit;
    retries_->at(Clock::now(), [this, tenant, again = request](const Cancellation& stopping) mutable {
      again.is_check = true;
      std::ignore = serve(tenant, again, Clock::now(), stopping.within(kRetryLimit));
      runner_->store.enforce_limit();
    });
    return state.failure;
  });
}

Result<Answer> Service::serve(const std::shared_ptr<Tenant>& tenant, const QueryRequest& request, Instant arrived,
                              const Cancellation& cancellation) {
  const Instant not_before = this->not_before(request, arrived);
  const std::shared_ptr<TrackedQuery> query = runner_->track(*tenant, request, cancellation);
  // An alert is approximate only if its own text asks for that.
  const bool follows_workload = query->declared != nullptr && !request.is_alert;
  auto accuracy =
      request.accuracy.value_or(follows_workload ? query->declared->accuracy : summary::AccuracyTarget::exact());
  query->used_at = arrived;
  tenant->note_arrival(query);
  if (const std::optional<Error> failure = standing_failure(tenant, *query, request)) return std::unexpected(*failure);
  const bool is_new_arrival = query->with_state([&](State& state) {
    if (arrived < state.exact_until) accuracy = summary::AccuracyTarget::exact();
    if (request.is_check) return false;
    state.requests += request.strict ? 0 : 1;
    state.times = request.times;
    state.stated_every = std::max(state.stated_every, request.every);
    state.accuracy = accuracy;
    state.encoding = request.encoding;
    return state.rhythm.arrive(arrived, request.times.end);
  });

  Route route = runner_->route(*tenant, *query, request.times, accuracy, not_before);
  const bool is_expected_again = is_new_arrival && !request.is_alert;
  if (!request.strict && !request.is_check && !route.beats_forwarding) {
    if (route.pays_later && is_new_arrival && route.outweighs_look && route.lacks_history)
      prefetcher_->catch_up(tenant, query, not_before);
    if (route.pays_later && is_expected_again) {
      if (route.outweighs_look) prefetcher_->wake_companions(tenant, query, not_before);
      prefetcher_->expect_again(tenant, query, route.plan);
    }
    return std::unexpected(Error{ErrorCode::Unsupported, std::string(kCheaperUpstream)});
  }
  if (route.needs_read() && !request.is_alert) prefetcher_->wake_companions(tenant, query, not_before);

  const auto refreshed =
      attempt([&] { return runner_->refresh(*tenant, *query, route, not_before, cancellation, request); });
  if (refreshed && refreshed->sighting->profile != query->compiled->profile) {
    return std::unexpected(Error{ErrorCode::Unavailable, "the upstream has changed"});
  }
  Result<Answer> answer = refreshed.and_then([&](const Runner::Refreshed& data) {
    return attempt([&] {
      return runner_->evaluation(*tenant, *query, route, *data.sighting, cancellation).answer(request.encoding);
    });
  });
  // Where the data breaks a sketch's bound, the exact answer still meets the target.
  if (!answer && refreshed && route.plan.guarantee &&
      (answer.error().code == ErrorCode::Undecided || answer.error().code == ErrorCode::Unsupported)) {
    query->with_state([&](State& state) { state.exact_until = Clock::now() + kExactAfterBrokenBound; });
    return serve(tenant, request, arrived, cancellation);
  }
  query->with_state([&](State& state) {
    // Eviction has not helped, so its own samples may be what is in the way. It must not read them at every request.
    if (!answer && promql::MemoryBudget::is_shortage(answer.error()) && state.failures >= kRetriesAfterEviction)
      answer.error().code = ErrorCode::Unsupported;
    if (answer || answer.error().code != ErrorCode::Cancelled) state.paused_until = {};
    if (!answer) return note_failure(state, answer.error());
    state.failures = 0;
    if (route.needs_read() && answer->pieces.reused > 0) state.run_time = Clock::now() - arrived;
  });
  if (answer && is_expected_again) prefetcher_->expect_again(tenant, query, route.plan);
  return answer;
}

Result<Receipt> Service::write(const http::Headers& identity, const WriteRequest& request) {
  return attempt([&] {
    const planner::Facts& facts = runner_->declarations.workload().facts;
    if (std::ranges::none_of(facts.sources | std::views::values, &planner::Source::pushed)) {
      fail(ErrorCode::InvalidArgument, "the workload declares no source as pushed");
    }
    const WriteBatch batch(request);
    for (const auto& [key, feed] : runner_->store.tenant(identity)->all_feeds()) {
      if (facts.source(promql::metric_name(feed->matchers())).pushed) feed->extend(batch);
    }
    Receipt receipt;
    for (std::size_t index = 0; index < batch.size(); ++index) {
      const WrittenSeries series = batch[index];
      receipt[facts.source(series.name).pushed ? Fate::Stored : Fate::Unplanned] += series.samples.size();
    }
    receipt.count_in(runner_->meters);
    return receipt;
  });
}

std::string Service::plan_json(const http::Headers& identity) {
  runner_->store.enforce_limit();
  return runner_->planning.report(*runner_->store.tenant(identity));
}

void Service::forget(const http::Headers& identity, Interval span) {
  runner_->store.enforce_limit();
  const std::shared_ptr<Tenant> tenant = runner_->store.tenant(identity);
  if (span == kAllTime) tenant->forget_queries();
  tenant->forget(span);
  if (runner_->on_disk) runner_->on_disk->forget(identity);
  prefetcher_->start_pinned();
}

void Service::redeclare(planner::Workload workload) {
  runner_->redeclare(beside_upstream(std::move(workload)));
  prefetcher_->start_pinned();
}

const Meters& Service::meters() const { return runner_->meters; }

}  // namespace precis::metrics
