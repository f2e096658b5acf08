#include "metrics/plan_report.h"

#include <fmt/format.h>
#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>

#include <algorithm>

namespace precis::metrics {
namespace {

namespace json = boost::json;

json::value duration_or_null(std::optional<Millis> span) {
  return span > 0 ? json::value(format_duration(*span)) : json::value();
}

std::string_view family_of(const planner::Demand& demand, const planner::Candidate& choice) {
  if (choice.sketch) return name_of(choice.sketch->family);
  if (choice.paning) return choice.paning->name();
  return demand.step != 0 ? "KeptSteps" : "RawSamples";
}

json::object parameters_of(const planner::Candidate& choice) {
  if (!choice.sketch) return {};
  const auto [family, shape, series] = *choice.sketch;
  if (family == summary::SketchFamily::Kll || family == summary::SketchFamily::Kmv) return {{"k", shape.width}};
  return {{"width", shape.width}, {"rows", shape.rows}};
}

json::object describe(const std::string& id, const planner::Demand& demand, const planner::Candidate& choice) {
  return {{"id", id},
          {"family", family_of(demand, choice)},
          {"parameters", parameters_of(choice)},
          {"source", demand.source},
          {"filter", json::array(demand.filter.begin(), demand.filter.end())},
          {"series", demand.volume.series},
          {"window", format_duration(demand.window)},
          {"pane", duration_or_null(choice.paning.transform([](planner::Paning paning) { return paning.width; }))},
          {"materialization", planner::name_of(choice.materialization)},
          {"cost_per_second", choice.cost_per_second}};
}

}  // namespace

std::string report_plan(Tenant& tenant) {
  std::vector<std::shared_ptr<TrackedQuery>> tracked = tenant.queries();
  std::ranges::sort(tracked, {}, [](const auto& query) { return std::string_view(query->compiled->text); });
  json::array queries;
  json::array summaries;
  double cost = 0;
  double raw_cost = 0;
  double memory = 0;
  for (const auto& query : tracked) {
    const auto state = query->with_state([](const TrackedQuery::State& current) { return current; });
    const bool served = state.plan.served && state.failures == 0;
    json::array ids;
    for (std::size_t index = 0; served && index < state.plan.choices.size(); ++index) {
      if (!state.demands.demands[index].reads_source() && !state.plan.choices[index].sketch) continue;
      const std::string id = fmt::format("s{}", summaries.size() + 1);
      summaries.push_back(describe(id, state.demands.demands[index], state.plan.choices[index]));
      memory += state.plan.choices[index].memory_bytes;
      ids.emplace_back(id);
    }
    cost += served ? state.plan.cost_per_second : state.plan.raw_cost_per_second;
    raw_cost += state.plan.raw_cost_per_second;
    queries.push_back({{"name", query->declared != nullptr ? query->declared->name : query->compiled->text},
                       {"promql", query->compiled->text},
                       {"step", duration_or_null(state.times.step)},
                       {"every", duration_or_null(query->every())},
                       {"execution", served ? "summary" : "forwarded"},
                       {"summaries", std::move(ids)}});
  }
  return json::serialize(json::object{{"cost_per_second", cost},
                                      {"raw_cost_per_second", raw_cost},
                                      {"memory_bytes", static_cast<std::uint64_t>(memory)},
                                      {"queries", std::move(queries)},
                                      {"summaries", std::move(summaries)}});
}

}  // namespace precis::metrics
