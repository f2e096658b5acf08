#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "metrics/compiled_query.h"
#include "metrics/meters.h"
#include "metrics/planned.h"
#include "metrics/request.h"
#include "metrics/rhythm.h"
#include "planner/workload.h"
#include "promql/order.h"

namespace precis::metrics {

// A query that one identity asks at one step, and what precis has learned from its arrivals.
class TrackedQuery {
 public:
  static constexpr auto kLeastPatience = std::chrono::minutes(15);

  TrackedQuery(std::unique_ptr<const CompiledQuery> query, const planner::WorkloadQuery* declaration, Meters& meters)
      : compiled(std::move(query)), declared(declaration), memory(meters, Holding::Queries) {
    memory.set(compiled->bytes() + sizeof *this + (1024 * (1 + compiled->selectors.size())));
  }

  const std::unique_ptr<const CompiledQuery> compiled;
  const planner::WorkloadQuery* const declared;  // Null unless the workload names it.
  Share memory;
  std::atomic<Instant> used_at = Clock::now();
  std::atomic<bool> is_ingesting = false;
  std::atomic<promql::Order> order = promql::Order::Fastest;

  struct State {
    Rhythm rhythm;
    std::uint64_t requests = 0;
    Millis stated_every = 0;  // The longest interval of a rule that asks it.
    Times times;
    summary::AccuracyTarget accuracy;
    Instant exact_until;  // Its data has broken the bound of a sketch.
    http::Encoding encoding = http::Encoding::Identity;
    // The query that came right after this one last time: the next panel of a dashboard.
    std::weak_ptr<TrackedQuery> successor;
    // Of the last run that had to read.
    Clock::duration run_time{};
    Instant routed_at = Clock::now();
    Instant range_asked_at;  // The range that it is planned for.
    Instant woken_at = Instant::min();

    // A query that keeps failing is forwarded at once. It is tried again in the background, after a longer pause each
    // time.
    int failures = 0;
    Error failure{};
    Instant paused_until;

    // An alert asks exactly for what the workload lets others estimate, so there may be a plan for each.
    std::array<std::shared_ptr<const Planned>, 2> planned;
    std::shared_ptr<const Planned>& planned_for(const summary::AccuracyTarget& target) {
      return planned[target.is_exact() ? 0 : 1];
    }
  };

  template <class Use>
  auto with_state(Use use) {
    const std::scoped_lock lock(mutex_);
    return use(state_);
  }

  // As declared, or else as seen.
  std::optional<Millis> every() {
    if (declared != nullptr && declared->every) return declared->every;
    return with_state(
        [](const State& state) { return state.stated_every != 0 ? state.stated_every : state.rhythm.usual_gap(); });
  }

  // How long its state outlives its last use.
  Clock::duration patience() { return std::max<Clock::duration>(kLeastPatience, clock_span(3 * every().value_or(0))); }

 private:
  std::mutex mutex_;
  State state_;
};

}  // namespace precis::metrics
