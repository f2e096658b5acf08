#include "metrics/service.h"

#include "metrics/prefetcher.h"
#include "promql/claim.h"

namespace precis::metrics {
namespace {

using State = TrackedQuery::State;

constexpr auto kExactAfterBrokenBound = std::chrono::minutes(10);

// One failure may be chance, and costs little. From the third in a row, the query pauses for twice as long each time.
void note_failure(State& state, const Error& error) {
  constexpr int kFailuresForgiven = 2;
  constexpr int kDoublings = 8;
  if (error.code == ErrorCode::Cancelled) return;
  state.failure = error;
  // Finding out that the samples do not fit takes a long read, so that is not tried again soon.
  state.failures += error.code == ErrorCode::TooLarge ? kDoublings : 1;
  // An upstream that is away makes forwarding fail too, and should be served again as soon as it is back.
  if (state.failures <= kFailuresForgiven || error.code == ErrorCode::Unavailable) return;
  state.paused_until =
      Clock::now() + std::chrono::seconds(1 << std::min(state.failures - kFailuresForgiven, kDoublings));
}

}  // namespace

Service::Service(const http::Client& upstream, const Settings& settings, planner::Workload workload)
    : runner_(std::make_unique<Runner>(upstream, settings, std::move(workload))),
      prefetcher_(std::make_unique<Prefetcher>(*runner_)) {
  promql::Claim::set_limit(settings.memory_limit);
}

Service::~Service() = default;

Result<Answer> Service::answer(const http::Headers& identity, const QueryRequest& request,
                               const Cancellation& cancellation) {
  const Instant arrived = Clock::now();
  const std::shared_ptr<Tenant> tenant = runner_->store.tenant(identity);
  Result<Answer> answer =
      attempt([&] { return serve(tenant, request, arrived, cancellation); }).and_then(std::identity());
  tenant->note_reply();
  runner_->store.enforce_limit();
  return answer;
}

Result<Answer> Service::serve(const std::shared_ptr<Tenant>& tenant, const QueryRequest& request, Instant arrived,
                              const Cancellation& cancellation) {
  const Instant not_before = arrived - clock_span(request.is_alert ? 0 : runner_->settings.max_staleness);
  if (!tenant->has_asked.exchange(true) && !request.strict && !runner_->store.may_welcome_identity()) {
    return std::unexpected(
        Error{ErrorCode::Unsupported, "too many new identities: does a header differ in every request?"});
  }
  const std::shared_ptr<TrackedQuery> query = runner_->track(*tenant, request, cancellation);
  // An alert is approximate only if its own text asks for that.
  const bool follows_workload = query->declared != nullptr && !request.is_alert;
  auto accuracy =
      request.accuracy.value_or(follows_workload ? query->declared->accuracy : summary::AccuracyTarget::exact());
  query->used_at = arrived;
  tenant->note_arrival(query);
  const Result<bool> is_new_arrival = query->with_state([&](State& state) -> Result<bool> {
    if (!request.strict && arrived < state.paused_until) return std::unexpected(state.failure);
    state.times = request.times;
    if (arrived < state.exact_until) accuracy = summary::AccuracyTarget::exact();
    state.accuracy = accuracy;
    state.encoding = request.encoding;
    return state.rhythm.arrive(arrived, request.times.end);
  });
  if (!is_new_arrival) return std::unexpected(is_new_arrival.error());

  Route route = runner_->route(*tenant, *query, request.times, accuracy, not_before);
  if (!request.strict && !route.beats_forwarding) {
    return std::unexpected(
        Error{ErrorCode::Unsupported, "the upstream answers this for less than reading its samples costs"});
  }
  if (route.needs_read() && !request.is_alert) prefetcher_->wake_companions(tenant, query, not_before);

  const auto refreshed = attempt([&] { return runner_->refresh(*tenant, *query, route, not_before, cancellation); });
  // The look has shown another dialect than the one that the query was compiled for.
  if (refreshed && refreshed->sighting->profile != query->compiled->profile)
    return serve(tenant, request, arrived, cancellation);
  Result<Answer> answer = refreshed.and_then([&](const Runner::Refreshed& data) {
    return attempt([&] {
      return runner_->evaluation(*tenant, *query, route, *data.sighting, cancellation).answer(request.encoding);
    });
  });
  // Where the data breaks a sketch's bound, the exact answer still meets the target.
  if (!answer && refreshed && route.guarantee &&
      (answer.error().code == ErrorCode::Undecided || answer.error().code == ErrorCode::Unsupported)) {
    query->with_state([&](State& state) { state.exact_until = Clock::now() + kExactAfterBrokenBound; });
    return serve(tenant, request, arrived, cancellation);
  }
  query->with_state([&](State& state) {
    if (!answer) return note_failure(state, answer.error());
    state.failures = 0;
    if (route.needs_read() && answer->pieces.reused > 0) state.run_time = Clock::now() - arrived;
  });
  if (answer && *is_new_arrival && !request.is_alert) prefetcher_->expect_again(tenant, query, route.plan);
  return answer;
}

std::string Service::plan_json(const http::Headers& identity) {
  return runner_->planning.report(*runner_->store.tenant(identity));
}

const Meters& Service::meters() const { return runner_->meters; }

}  // namespace precis::metrics
