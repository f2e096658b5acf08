#include "planner/plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <tuple>

namespace precis::planner {
namespace {

constexpr std::array kPaneWidths{kSecond,     5 * kSecond,  15 * kSecond, kMinute,
                                 5 * kMinute, 15 * kMinute, kHour,        6 * kHour};
// A query that runs once has its cost spread over this long.
constexpr Millis kOnceIn = kHour;

double per_second(double nanoseconds, Millis every) { return nanoseconds / 1e9 / seconds(std::max<Millis>(every, 1)); }

bool pins_panes(const Pin& pin, const Demand& demand) {
  const auto family = summary::exact_family(demand.intent);
  return family && (pin.family || pin.pane) && pin.family.value_or(*family) == *family &&
         pin.pane.value_or(kPaneWidths.front()) <= demand.window;
}

std::vector<std::optional<Paning>> panings(const Pin& pin, const Demand& demand) {
  const auto family = summary::exact_family(demand.intent);
  const bool pinned = pins_panes(pin, demand);
  if (family && pinned && pin.pane) return {Paning{*family, *pin.pane}};
  std::vector<std::optional<Paning>> found;
  if (!pinned) found.emplace_back();
  for (const Millis width : kPaneWidths) {
    if (family && width * (pinned ? 1 : kPaneFanOut) <= demand.window) found.emplace_back(Paning{*family, width});
  }
  return found;
}

Candidate priced(const Query& query, const Demand& demand, const Deployment& deployment, std::optional<Paning> paning,
                 Materialization when) {
  const Millis every = query.every.value_or(kOnceIn);
  const Millis reach = demand.window + demand.range;
  const bool reuses = query.every && when != Materialization::Query;
  const Millis advance = reuses ? std::min(every, reach) : reach;
  const double new_steps = reuses && demand.step != 0
                               ? std::min(demand.steps(), static_cast<double>(every) / static_cast<double>(demand.step))
                               : demand.steps();

  Candidate candidate{.paning = paning, .materialization = when};
  if (when != Materialization::Query) {
    candidate.memory_bytes = kept_step_bytes(demand) + (paning ? pane_bytes(demand, *paning) : 0);
  }
  const double compute =
      compute_cost(demand, new_steps, paning) + (paning ? pane_build_cost(demand.volume, *paning, advance) : 0);
  // A read serves every request until it is stale; in the background, one is made each time that happens.
  const Millis read_every =
      when == Materialization::Ingestion ? deployment.max_staleness : std::max(every, deployment.max_staleness);
  const double read = query.every
                          ? std::min(tail_read_cost(demand.volume, read_every, 0), read_cost(demand.volume, reach))
                          : read_cost(demand.volume, reach);
  const double holding = paning ? holding_cost(pane_bytes(demand, *paning)) : 0;
  candidate.cost_per_second = per_second(compute + holding, every) + per_second(read, read_every);
  candidate.latency = compute + (when == Materialization::Ingestion ? 0 : read);
  return candidate;
}

double latency_limit(const Query& query) {
  return query.max_latency ? static_cast<double>(*query.max_latency) * 1e6 : std::numeric_limits<double>::infinity();
}

}  // namespace

bool QueryPlan::uses(Materialization when) const {
  return std::ranges::contains(choices, when, &Candidate::materialization);
}

std::vector<Candidate> candidates(const Query& query, const Demand& demand, const Deployment& deployment) {
  std::vector<Materialization> times{Materialization::Query};
  if (deployment.query_time_results_retained) times.push_back(Materialization::Kept);
  if (query.every && deployment.max_staleness > 0) times.push_back(Materialization::Ingestion);
  if (query.pin.materialization) times = {*query.pin.materialization};

  std::vector<Candidate> found;
  for (const std::optional<Paning> paning : panings(query.pin, demand)) {
    for (const Materialization when : times) found.push_back(priced(query, demand, deployment, paning, when));
  }
  return found;
}

QueryPlan plan(const Query& query, const Deployment& deployment) {
  const double demand_latency_limit = latency_limit(query) / static_cast<double>(query.demands.size());
  const auto rank = [&](const Candidate& candidate) {
    const double overrun = std::max(candidate.latency - demand_latency_limit, 0.0);
    return std::tuple(candidate.memory_bytes > deployment.memory_limit, overrun, candidate.cost_per_second,
                      candidate.latency);
  };

  QueryPlan chosen;
  double latency = 0;
  double raw_latency = 0;
  for (const Demand& demand : query.demands) {
    const Candidate best = std::ranges::min(candidates(query, demand, deployment), {}, rank);
    chosen.choices.push_back(best);
    chosen.cost_per_second += best.cost_per_second;
    latency += best.latency;
    raw_latency += raw_engine_cost(demand);
  }
  chosen.raw_cost_per_second = per_second(raw_latency, query.every.value_or(kOnceIn));
  const bool raw_is_too_slow = raw_latency > latency_limit(query) && latency < raw_latency;
  chosen.served = query.pin.any() || raw_is_too_slow || chosen.cost_per_second < chosen.raw_cost_per_second;
  return chosen;
}

Result<void> check_pin(const Query& query) {
  const Pin& pin = query.pin;
  if (!pin.family && !pin.pane) return {};
  if (std::ranges::any_of(query.demands, [&](const Demand& demand) { return pins_panes(pin, demand); })) return {};
  std::string options;
  for (const Demand& demand : query.demands) {
    if (const auto family = summary::exact_family(demand.intent)) {
      options += fmt::format("; {} can have {} panes of up to {}", demand.source, summary::name_of(*family),
                             format_duration(demand.window));
    }
  }
  return std::unexpected(Error{ErrorCode::InvalidArgument, "the pin fits no window of the query" + options});
}

}  // namespace precis::planner
