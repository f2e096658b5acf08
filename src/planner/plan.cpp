#include "planner/plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <tuple>

namespace precis::planner {
namespace {

constexpr std::array kPaneWidths{kSecond,     5 * kSecond,  15 * kSecond, kMinute,
                                 5 * kMinute, 15 * kMinute, kHour,        6 * kHour};
// A query that runs once has its cost spread over this long.
constexpr Millis kOnceIn = kHour;

double per_second(double nanoseconds, Millis every) { return nanoseconds / 1e9 / seconds(std::max<Millis>(every, 1)); }

// Rounded well up, so that a few new series neither break the bound nor change the shape.
double next_magnitude(double count) { return std::pow(10, std::ceil(std::log10(count))); }

// Every read-out may have to hold at once: for the whole result, or for one value that an aggregate makes of many.
std::optional<summary::Sized> sized(summary::SketchFamily family, const Demand& demand) {
  const bool whole = demand.accuracy.scope() == summary::AccuracyScope::WholeResult;
  const bool by_series = whole || demand.feeds_aggregate;
  const double series = by_series ? next_magnitude(std::max(2 * demand.volume.series, 10'000.0)) : summary::kInfinity;
  const double values =
      (by_series ? series : 1) * (whole ? next_magnitude(demand.steps()) : 1) * demand.estimates_in_query;
  const Result<summary::Shape> shape =
      size_for(family, demand.accuracy.accuracy_scope(summary::AccuracyScope::WholeResult), values);
  return shape ? std::optional(summary::Sized{family, *shape, series}) : std::nullopt;
}

using Forms = std::vector<std::optional<summary::Sized>>;

// The sketches that meet the demand's target, and nothing for its exact form, as far as the pin allows them.
Forms forms(const Pin& pin, const Demand& demand) {
  Forms found{std::nullopt};
  if (demand.accuracy.is_exact() || pin.family) return found;
  for (const summary::SketchFamily family : summary::bind(demand.intent).sketches) {
    if (pin.sketch.value_or(family) != family) continue;
    const auto sketch = sized(family, demand);
    if (sketch && pin.sketch) return {sketch};
    if (sketch) found.push_back(sketch);
  }
  return found;
}

bool pins_panes(const Pin& pin, const Demand& demand, const Forms& allowed) {
  const auto family = summary::exact_family(demand.intent);
  const bool fits = pin.sketch ? allowed.front().has_value() : family && pin.family.value_or(*family) == *family;
  return fits && (pin.family || pin.sketch || pin.pane) && pin.pane.value_or(kPaneWidths.front()) <= demand.window;
}

std::vector<std::optional<Paning>> panings(const Pin& pin, const Demand& demand) {
  const auto family = summary::exact_family(demand.intent);
  const Forms allowed = forms(pin, demand);
  const bool pinned = pins_panes(pin, demand, allowed);
  std::vector<std::optional<Paning>> found;
  if (!pinned) found.emplace_back();
  if (!family) return found;
  const std::span<const Millis> widths =
      pinned && pin.pane ? std::span(&*pin.pane, 1) : std::span<const Millis>(kPaneWidths);
  for (const auto& sketch : allowed) {
    for (const Millis width : widths) {
      if (width * (pinned ? 1 : kPaneFanOut) <= demand.window) found.emplace_back(Paning{*family, width, sketch});
    }
  }
  return found;
}

// Its steps are kept with those of the query.
std::vector<Candidate> aggregate_candidates(const Query& query, const Demand& demand) {
  std::vector<Candidate> found;
  for (const auto& sketch : forms(query.pin, demand)) {
    const double cost = aggregate_cost(demand, 1, sketch.has_value());
    found.push_back({.paning = std::nullopt,
                     .sketch = sketch,
                     .materialization = query.pin.materialization.value_or(Materialization::Kept),
                     .cost_per_second = per_second(cost, query.every.value_or(kOnceIn)),
                     .latency = cost});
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

  Candidate candidate{.paning = paning, .sketch = paning ? paning->sketch : std::nullopt, .materialization = when};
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

std::optional<summary::Guarantee> QueryPlan::guarantee(const summary::AccuracyTarget& asked) const {
  std::optional<summary::Guarantee> given;
  for (const Candidate& choice : choices) {
    if (!choice.sketch) continue;
    const bool certain =
        choice.sketch->family == summary::SketchFamily::DDSketch && (!given || given->failure_probability == 0);
    given = {asked.error_bound(), certain ? 0 : asked.allowed_failure(),
             asked.metric().value_or(metric_of(choice.sketch->family))};
  }
  return given;
}

std::vector<Candidate> candidates(const Query& query, const Demand& demand, const Deployment& deployment) {
  if (!demand.reads_source()) return aggregate_candidates(query, demand);
  std::vector<Materialization> times{Materialization::Query};
  if (deployment.query_time_results_retained) times.push_back(Materialization::Kept);
  if (query.every && deployment.max_staleness > 0) times.push_back(Materialization::Ingestion);
  if (query.pin.materialization) times = {*query.pin.materialization};

  std::vector<Candidate> found;
  for (const std::optional<Paning>& paning : panings(query.pin, demand)) {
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
  if (!pin.family && !pin.sketch && !pin.pane) return {};
  const auto sketched = [&](const Demand& demand) { return forms(pin, demand).front().has_value(); };
  if (pin.sketch && std::ranges::none_of(query.demands, sketched)) {
    return std::unexpected(
        Error{ErrorCode::InvalidArgument,
              fmt::format("no aggregate of the query can meet its accuracy target with a {}", name_of(*pin.sketch))});
  }
  if (pin.sketch && !pin.pane) return {};
  const auto fits = [&](const Demand& demand) { return pins_panes(pin, demand, forms(pin, demand)); };
  if (std::ranges::any_of(query.demands, fits)) return {};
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
