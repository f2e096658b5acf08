#include "metrics/route.h"

#include <algorithm>

#include "promql/lower.h"

namespace precis::metrics {
namespace {

// Until its period is known, a query is taken for a panel that someone is looking at.
constexpr Millis kAssumedEvery = kMinute;
// The panels of one refresh arrive within this time, in any order.
constexpr auto kRefreshSpread = std::chrono::seconds(5);

// A wider feed serves a selector only if that adds nothing to its cost: it has the history already, and it is fresh,
// or its own selector has been asked since this one last was.
std::shared_ptr<Feed> wider_feed(Tenant& tenant, const CompiledQuery::Selector& selector, Interval span,
                                 Instant not_before, Instant last_used) {
  for (const std::string& key : selector.wider_keys) {
    std::shared_ptr<Feed> feed = tenant.find_feed(key);
    if (!feed) continue;
    const Feed::Outlook outlook = feed->outlook(span, not_before, {});
    if (outlook.knows_start && (outlook.current || feed->asked_by_name_at.load() >= last_used - kRefreshSpread))
      return feed;
  }
  return nullptr;
}

}  // namespace

Route::Route(Tenant& tenant, TrackedQuery& query, Times request_times, const summary::AccuracyTarget& accuracy,
             Instant not_before, const planner::Workload& workload, const Settings& settings)
    : times(request_times) {
  const CompiledQuery& compiled = *query.compiled;
  const promql::Dialect& dialect = compiled.profile->dialect;
  const std::optional<Millis> every = query.every();
  promql::Lowered lowered = promql::lower(compiled.expr, times.end - times.start, times.step, accuracy, dialect);
  demands.demands = std::move(lowered.demands);
  demands.every = every.value_or(kAssumedEvery);
  if (query.declared != nullptr) {
    demands.pin = query.declared->pin;
    demands.max_latency = query.declared->max_latency;
  }

  const Instant last_used = query.with_state([](const auto& state) { return state.routed_at; });
  double cost_now = 0;
  double raw_cost = 0;
  for (const promql::Input& input : promql::inputs_of(compiled.expr, {times.start, times.end}, dialect)) {
    const CompiledQuery::Selector& selector = compiled.selectors[bindings.size()];
    planner::Demand& demand = demands.demands[bindings.size()];
    Binding& binding = bindings.emplace_back(input, input.at(times.grid().times()));
    if (const auto declared = workload.sources.find(demand.source); declared != workload.sources.end()) {
      demand.volume = declared->second;
    }
    binding.feed = wider_feed(tenant, selector, binding.span, not_before, last_used);
    if (!binding.feed) binding.feed = tenant.find_feed(selector.key);
    if (binding.feed) {
      const Feed::Outlook outlook = binding.feed->outlook(binding.span, not_before, demand.volume);
      demand.volume = outlook.volume.value_or(demand.volume);
      binding.current = outlook.current;
      cost_now += outlook.refresh_cost;
    } else {
      cost_now += planner::read_cost(demand.volume, binding.span.size());
    }
    cost_now += planner::compute_cost(demand, demand.steps());
    raw_cost += planner::raw_engine_cost(demand);
  }

  double series = 0;
  for (planner::Demand& demand : demands.demands) {
    if (demand.reads_source()) {
      series += demand.volume.series;
    } else {
      demand.volume.series = std::max(series, 1.0);
    }
  }
  plan = planner::plan(demands, {.max_staleness = settings.max_staleness,
                                 .memory_limit = static_cast<double>(settings.memory_limit),
                                 .query_time_results_retained = workload.query_time_results_retained});
  for (std::size_t index = 0; index < plan.choices.size(); ++index) {
    if (const auto& sketch = plan.choices[index].sketch) sketches.emplace(lowered.nodes[index]->id, *sketch);
  }
  guarantee = plan.guarantee(accuracy);
  beats_forwarding = cost_now < raw_cost || (plan.served && (every || query.declared != nullptr));
  query.with_state([&](TrackedQuery::State& state) {
    state.routed_at = Clock::now();
    state.demands = demands;
    state.plan = plan;
  });
}

void Route::open(Tenant& tenant, TrackedQuery& query) {
  const Instant until = Clock::now() + query.patience();
  for (std::size_t index = 0; index < bindings.size(); ++index) {
    const CompiledQuery::Selector& selector = query.compiled->selectors[index];
    const promql::Matchers& matchers = selector.expr->get<promql::Selector>().matchers;
    Binding& binding = bindings[index];
    // A wider selector of this same query, over at least the same times, is read anyway.
    for (const std::string& key : selector.wider_keys) {
      for (std::size_t other = 0; other < bindings.size() && !binding.feed; ++other) {
        const CompiledQuery::Selector& wider = query.compiled->selectors[other];
        if (wider.key != key || !bindings[other].span.contains(binding.span)) continue;
        binding.feed = tenant.feed(key, wider.expr->get<promql::Selector>().matchers);
      }
    }
    if (!binding.feed) binding.feed = tenant.feed(selector.key, matchers);
    if (binding.feed->matchers().size() == matchers.size()) binding.feed->asked_by_name_at = Clock::now();
    binding.feed->want(binding.span, until);
  }
}

bool Route::needs_read() const { return !std::ranges::all_of(bindings, &Binding::current); }

}  // namespace precis::metrics
