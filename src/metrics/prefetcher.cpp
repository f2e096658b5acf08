#include "metrics/prefetcher.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>

namespace precis::metrics {
namespace {

using planner::Materialization;
using State = TrackedQuery::State;

constexpr int kThreads = 3;
constexpr std::size_t kCompanionLimit = 64;
constexpr auto kSweepEvery = std::chrono::seconds(20);
constexpr auto kReplanCheckEvery = std::chrono::seconds(1);
constexpr auto kRetryEvery = std::chrono::seconds(5);
constexpr auto kRunLimit = std::chrono::minutes(2);

bool is_pinned_to_ingestion(const planner::WorkloadQuery* declared) {
  return declared != nullptr && declared->pin.materialization == Materialization::Ingestion;
}

// A range only grows at its end, so that it covers the next request wherever that one ends.
Times expected_times(const State& state, Instant due) {
  Times times = state.times;
  const Millis advance = state.rhythm.advance_after(millis(due - state.rhythm.last().value_or(due)));
  if (!times.is_range()) return {times.end + advance, times.end + advance};
  const Millis steps = std::min(ceil_div(advance, times.step), ((times.end - times.start) / times.step) + 1);
  times.end += steps * times.step;
  return times;
}

}  // namespace

Prefetcher::Prefetcher(Runner& runner)
    : runner_(runner), staleness_(clock_span(runner.settings.max_staleness)), scheduler_(kThreads) {
  start_pinned();
  sweep();
  replan();
}

void Prefetcher::start_pinned() {
  scheduler_.at(Clock::now(), [this](const Cancellation& cancellation) { start_declared(cancellation); });
}

// State that a new plan still needs is found under the same keys. The rest is built now, before the next request.
void Prefetcher::replan() {
  scheduler_.at(Clock::now() + kReplanCheckEvery, [this](const Cancellation& cancellation) {
    const absl::Cleanup again = [this] { replan(); };
    for (const auto& [tenant, query] : runner_.planning.replan_due(cancellation.within(kRunLimit))) {
      scheduler_.at(Clock::now(), [this, subject = Subject{tenant, query}](const Cancellation& next) {
        run_ahead(subject, Clock::now() + kReplanCheckEvery, Clock::now() - staleness_, next);
      });
    }
  });
}

void Prefetcher::sweep() {
  scheduler_.at(Clock::now() + kSweepEvery, [this](const Cancellation&) {
    sweep();
    runner_.store.sweep();
    if (runner_.on_disk) runner_.on_disk->save_due();
  });
}

// With no request there is no identity, so this runs as a client without credentials.
void Prefetcher::start_declared(const Cancellation& cancellation) {
  bool all_started = true;
  for (const planner::WorkloadQuery& declared : runner_.declarations.workload().queries) {
    if (!is_pinned_to_ingestion(&declared) || declared.language == planner::Language::Sql || staleness_.count() == 0)
      continue;
    const std::shared_ptr<Tenant> tenant = runner_.store.tenant({});
    const Time end = declared.step == 0 ? wall_time() : floor_div(wall_time(), declared.step) * declared.step;
    const QueryRequest request{.query = declared.text, .times = {end - declared.range, end, declared.step}};
    const auto query = attempt([&] { return runner_.track(*tenant, request, cancellation); });
    all_started = all_started && query.has_value();
    if (!query || (*query)->is_ingesting.exchange(true)) continue;
    (*query)->with_state([&](State& state) {
      state.times = request.times;
      state.accuracy = declared.accuracy;
      state.rhythm.arrive(Clock::now(), end);
    });
    ingest({tenant, *query}, Clock::now());
  }
  if (!all_started)
    scheduler_.at(Clock::now() + kRetryEvery, [this](const Cancellation& next) { start_declared(next); });
}

std::optional<Instant> Prefetcher::run_ahead(const Subject& subject, Instant due, Instant not_before,
                                             const Cancellation& cancellation) {
  const std::shared_ptr<Tenant> tenant = subject.tenant.lock();
  const std::shared_ptr<TrackedQuery> query = subject.query.lock();
  if (!tenant || !query) return std::nullopt;
  const Instant began = Clock::now();
  const auto [times, accuracy, encoding, failing] = query->with_state([&](const State& state) {
    return std::tuple(expected_times(state, due), state.accuracy, state.encoding, state.failures > 0);
  });
  if (failing) return std::nullopt;

  const absl::Cleanup evict = [this] { runner_.store.enforce_limit(); };
  const Cancellation limited = cancellation.within(kRunLimit);
  Route route = runner_.route(*tenant, *query, times, accuracy, not_before);
  if (!route.beats_forwarding && !route.plan.served) return std::nullopt;
  ++runner_.meters.background_runs;
  const auto [sighting, as_of] = runner_.refresh(*tenant, *query, route, not_before, limited);
  if (sighting->profile != query->compiled->profile) return std::nullopt;
  // State that is pinned to be built at query time waits for the query.
  const auto pinned = route.planned->query.pin.materialization;
  const bool may_build = pinned.value_or(Materialization::Ingestion) == Materialization::Ingestion &&
                         (route.plan.uses(Materialization::Kept) || route.plan.uses(Materialization::Ingestion));
  // Preparing an instant is work on top of answering it, which pays only while nobody waits.
  if (may_build && (times.is_range() || due > began)) {
    runner_.evaluation(*tenant, *query, route, *sighting, limited).prepare(encoding);
  }
  if (route.needs_read()) query->with_state([&](State& state) { state.run_time = Clock::now() - began; });
  return as_of;
}

void Prefetcher::wake_companions(const std::shared_ptr<Tenant>& tenant, const std::shared_ptr<TrackedQuery>& query,
                                 Instant not_before) {
  const Instant now = Clock::now();
  // Some of the allowed staleness is left for the time until their own requests arrive.
  const Instant fresh_enough = not_before + (staleness_ / 2);
  std::shared_ptr<TrackedQuery> next = query;
  // Those whose feeds differ come first, since a second query on one feed would only wait for the first.
  std::vector<std::string_view> keys;
  std::vector<std::shared_ptr<TrackedQuery>> leaders;
  std::vector<std::shared_ptr<TrackedQuery>> followers;
  while (next && leaders.size() + followers.size() < kCompanionLimit) {
    const bool woken =
        next->with_state([&](State& state) { return std::exchange(state.woken_at, now) > fresh_enough; });
    if (woken) break;
    bool brings_feed = false;
    for (const CompiledQuery::Selector& selector : next->compiled->selectors) {
      const auto is_known = [&](std::string_view key) { return std::ranges::contains(keys, key); };
      if (is_known(selector.key) || std::ranges::any_of(selector.wider_keys, is_known)) continue;
      keys.push_back(selector.key);
      brings_feed = true;
    }
    if (next != query) (brings_feed ? leaders : followers).push_back(next);
    next = next->with_state([](const State& state) { return state.successor.lock(); });
  }
  leaders.append_range(followers);
  for (const auto& companion : leaders) {
    scheduler_.at(now,
                  [this, subject = Subject{tenant, companion}, now, fresh_enough](const Cancellation& cancellation) {
                    const auto waiting = subject.query.lock();
                    if (waiting && waiting->used_at.load() < now && Clock::now() < now + staleness_) {
                      run_ahead(subject, now, fresh_enough, cancellation);
                    }
                  });
  }
}

void Prefetcher::catch_up(const std::shared_ptr<Tenant>& tenant, const std::shared_ptr<TrackedQuery>& query,
                          Instant not_before) {
  scheduler_.at(Clock::now(), [this, subject = Subject{tenant, query}, not_before](const Cancellation& cancellation) {
    run_ahead(subject, Clock::now(), not_before, cancellation);
  });
}

void Prefetcher::expect_again(const std::shared_ptr<Tenant>& tenant, const std::shared_ptr<TrackedQuery>& query,
                              const planner::QueryPlan& plan) {
  if (staleness_.count() == 0 || !plan.served) return;
  const Subject subject{tenant, query};
  if (plan.uses(Materialization::Ingestion) && query->every()) {
    if (!query->is_ingesting.exchange(true)) ingest(subject, Clock::now());
    return;
  }
  auto [period, last, run_time] = query->with_state([&](const State& state) {
    return std::tuple(state.rhythm.period(runner_.settings.max_staleness / 3), state.rhythm.last(), state.run_time);
  });
  if (!period && query->declared != nullptr) period = query->declared->every;
  if (!period || !last) return;
  const Instant due = *last + clock_span(*period);
  const ReadAhead ahead = read_ahead(due, run_time, staleness_);
  scheduler_.at(ahead.start, [this, subject, due, ahead](const Cancellation& cancellation) {
    if (Clock::now() < due) run_ahead(subject, due, ahead.not_before, cancellation);
  });
}

void Prefetcher::ingest(const Subject& subject, Instant when) {
  scheduler_.at(when, [this, subject](const Cancellation& cancellation) {
    const std::shared_ptr<TrackedQuery> query = subject.query.lock();
    const std::shared_ptr<Tenant> tenant = subject.tenant.lock();
    if (!query || !tenant) return;
    const Instant now = Clock::now();
    // Only a client without credentials is served for ever: another's would be used long after it last showed them.
    const bool standing = is_pinned_to_ingestion(query->declared) && tenant == runner_.store.tenant({});
    if (standing) query->used_at = now;
    const bool in_demand =
        now < query->used_at.load() + std::max(staleness_, clock_span(3 * query->every().value_or(0)));
    const Clock::duration run_time = query->with_state([](const State& state) { return state.run_time; });
    const Clock::duration cycle = staleness_ - std::clamp(2 * run_time, staleness_ / 4, staleness_ / 2);
    // Accepting data of half a cycle's age brings the queries that share a feed into step.
    const auto as_of = attempt([&] {
      return in_demand ? run_ahead(subject, now + staleness_, now - (cycle / 2), cancellation) : std::nullopt;
    });
    if (as_of && *as_of) {
      ingest(subject, std::max(**as_of + cycle, now + (cycle / 4)));
      return;
    }
    query->is_ingesting = false;
    if (standing) scheduler_.at(now + kRetryEvery, [this](const Cancellation& next) { start_declared(next); });
  });
}

}  // namespace precis::metrics
