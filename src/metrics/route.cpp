#include "metrics/route.h"

#include <algorithm>
#include <ranges>

#include "planner/costs.h"

namespace precis::metrics {
namespace {

// The panels of one refresh arrive within this time, in any order.
constexpr auto kRefreshSpread = std::chrono::seconds(5);
// These measure a query's data and its first refresh, so they are not charged for what any refresh costs.
constexpr std::uint64_t kRequestsToLearnFrom = 2;
// The upstream gathers and prints all its metrics for a look, which takes as long as this many requests.
constexpr double kExchangesInLook = 5;
// In a many-to-one join it builds the labels of each point anew, which takes as long as this many plain steps.
constexpr double kStepsInJoin = 5;

// A look, and a listing for each feed that is read. Where none is, the identity's access is checked instead.
double exchanges_beside_reads(Tenant& tenant, std::span<const Binding> bindings, Instant not_before) {
  const auto listings = static_cast<double>(std::ranges::count(bindings, false, &Binding::current));
  const std::shared_ptr<const Sighting> sighting = tenant.watch.last();
  return sighting && sighting->began >= not_before ? listings : kExchangesInLook + std::max(listings, 1.0);
}

// Whether each series of the selector is matched with one of another side, at each step, before anything reduces them.
bool is_joined_one_by_one(const promql::Expr& root, const promql::Expr& selector) {
  bool is_joined = false;
  for (const promql::Expr* above = &root; above != &selector;) {
    const promql::Expr* below = &*std::prev(std::ranges::upper_bound(above->args, selector.id, {}, &promql::Expr::id));
    const auto* binary = above->as<promql::Binary>();
    const auto side = below == above->args.data() ? promql::Binary::Many::Left : promql::Binary::Many::Right;
    is_joined = above->as<promql::Aggregate>() == nullptr && (is_joined || (binary != nullptr && binary->many == side));
    above = below;
  }
  return is_joined;
}

// For pricing: series that cover only a part of the span cost as much as sparser ones that cover it all.
planner::Volume thinned_to_lifetimes(planner::Volume volume, const Feed& feed, Interval span) {
  constexpr std::size_t kSeriesSampled = 16;
  const auto lock = feed.lock();
  const std::vector<Slot>& order = feed.table().order();
  double covered = 1;
  double asked = 1;
  for (const Slot slot : order | std::views::stride((order.size() / kSeriesSampled) + 1)) {
    covered += static_cast<double>(feed.table()[slot].seen.intersection(span).size() + volume.interval);
    asked += static_cast<double>(span.size());
  }
  const double thinned = static_cast<double>(volume.interval) * asked / covered;
  volume.interval = std::max(volume.interval, static_cast<Millis>(thinned));
  return volume;
}

// A wider feed serves a selector only if that adds nothing to its cost: it has the history already, and it is fresh,
// or its own selector has been asked since this one last was.
std::shared_ptr<Feed> wider_feed(Tenant& tenant, const CompiledQuery::Selector& selector, Interval span,
                                 Instant not_before, Instant last_used) {
  for (const std::string& key : selector.wider_keys) {
    std::shared_ptr<Feed> feed = tenant.find_feed(key);
    if (!feed) continue;
    const Feed::Outlook outlook = feed->outlook(span, not_before, {}, {});
    if (outlook.knows_start && (outlook.current || feed->asked_by_name_at.load() >= last_used - kRefreshSpread))
      return feed;
  }
  return nullptr;
}

// A plan that was made with all the queries in view has chosen its feeds, and panes by group need their own keys.
bool may_widen(const Planned& planned, std::size_t demand) {
  const planner::Choice& choice = planned.choice(demand);
  return choice.filter == planned.query.demands[demand].filter && !choice.keys &&
         (!planned.is_joint || choice.pane == 0);
}

// The raw samples that the next evaluation will read, when this one read `span`.
IntervalSet samples_to_hold(const planner::Demand& demand, const planner::Choice& choice, Interval span, Millis every) {
  const bool keeps = choice.materialization != planner::Materialization::Query;
  if (!keeps || (demand.step == 0 && choice.pane == 0)) return IntervalSet({span.from, kLatest});
  const Time oldest = span.to - demand.window - demand.step - every;
  if (choice.pane == 0) return IntervalSet({oldest, kLatest});
  // The far edge, with what one read of it brings, and any pane that may have to be built again.
  IntervalSet held({oldest, span.to - demand.window + choice.pane + every + kHour});
  held.add({span.to - choice.pane - kHour, span.to + kHour});
  return held;
}

}  // namespace

Route::Route(Tenant& tenant, TrackedQuery& query, Times request_times, std::shared_ptr<const Planned> chosen,
             Instant not_before, const planner::OperationCosts& costs)
    : times(request_times), planned(std::move(chosen)), plan(planned->plan) {
  const CompiledQuery& compiled = *query.compiled;
  const auto [last_used, is_new, is_rule] = query.with_state([](TrackedQuery::State& state) {
    return std::tuple(std::exchange(state.routed_at, Clock::now()), state.requests <= kRequestsToLearnFrom,
                      state.stated_every != 0);
  });
  const double exchange = costs.request + costs.upstream_request;
  double cost_now = compiled.selectors.empty() ? exchange : 0;
  double raw_cost = exchange;
  for (const promql::Input& input :
       promql::inputs_of(compiled.expr, {times.start, times.end}, compiled.profile->dialect)) {
    const std::size_t index = bindings.size();
    const planner::Demand& demand = planned->query.demands[index];
    const Planned::Read& read = planned->reads[index];
    Binding& binding = bindings.emplace_back(input, input.at(times.grid().times()), nullptr, read.own);
    if (may_widen(*planned, index))
      binding.feed = wider_feed(tenant, compiled.selectors[index], binding.span, not_before, last_used);
    if (!binding.feed) binding.feed = tenant.find_feed(read.key);
    std::optional<planner::Volume> thinned;
    if (binding.feed) {
      const Feed::Outlook outlook = binding.feed->outlook(binding.span, not_before, read.scanned, costs);
      binding.volume.series = std::min(binding.volume.series, outlook.volume.series);
      binding.volume.interval = outlook.volume.interval;
      binding.current = outlook.current;
      lacks_history = lacks_history || !outlook.knows_start;
      cost_now += outlook.refresh_cost;
      if (outlook.knows_start && !is_new) thinned = thinned_to_lifetimes(binding.volume, *binding.feed, binding.span);
    } else {
      lacks_history = true;
      cost_now += planner::read_cost(read.scanned, binding.span.size(), costs);
    }
    const planner::Volume priced = thinned.value_or(binding.volume);
    cost_now += planner::compute_cost(demand, priced, demand.steps(), costs);
    raw_cost += planner::raw_engine_cost(demand, priced, costs) - costs.upstream_request;
    if (is_joined_one_by_one(compiled.expr, *input.selector))
      raw_cost += kStepsInJoin * costs.upstream_step * demand.steps() * priced.series *
                  (seconds(binding.volume.interval) / seconds(priced.interval));
  }
  // Rules and the queries of a workload are asked in batches, which share these.
  const bool is_stated = is_rule || query.declared != nullptr;
  if (!is_new && !is_stated) cost_now += exchange * exchanges_beside_reads(tenant, bindings, not_before);
  const std::optional<Millis> every = query.every();
  outweighs_look = raw_cost > exchange * kExchangesInLook;
  pays_later = plan.served && (every || query.declared != nullptr);
  beats_forwarding = cost_now < raw_cost || (pays_later && is_stated);
  state_until = Clock::now() + (every ? clock_span((2 * *every) + (10 * kSecond)) : query.patience());
}

void Route::open(Tenant& tenant, TrackedQuery& query) {
  const Instant until = Clock::now() + query.patience();
  const std::optional<Millis> every = query.every();
  for (std::size_t index = 0; index < bindings.size(); ++index) {
    const Planned::Read& read = planned->reads[index];
    const planner::Demand& demand = planned->query.demands[index];
    Binding& binding = bindings[index];
    // A wider selector of this same query, over at least the same times, is read anyway.
    for (const std::string& key : query.compiled->selectors[index].wider_keys) {
      for (std::size_t other = 0; other < bindings.size() && !binding.feed && may_widen(*planned, index); ++other) {
        const Planned::Read& wider = planned->reads[other];
        if (wider.key == key && bindings[other].span.contains(binding.span))
          binding.feed = tenant.feed(key, wider.matchers);
      }
    }
    if (!binding.feed) binding.feed = tenant.feed(read.key, read.matchers);
    if (binding.feed->matchers().size() == read.matchers.size()) binding.feed->asked_by_name_at = Clock::now();
    // Under an offset, the window is moving towards whatever other queries have summarised.
    binding.feed->want({binding.span.from,
                        binding.span.to + (planned->choice(index).pane != 0 ? std::max<Millis>(demand.offset, 0) : 0)},
                       until);
    // Until it is seen to repeat, someone may be about to zoom or to change the step.
    for (const Interval span : every && !binding.input.anchored
                                   ? samples_to_hold(demand, planned->choice(index), binding.span, *every)
                                   : IntervalSet(binding.span)) {
      binding.feed->hold(span, state_until);
    }
  }
}

bool Route::needs_read() const { return !std::ranges::all_of(bindings, &Binding::current); }

}  // namespace precis::metrics
