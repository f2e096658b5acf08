#include "metrics/planned.h"

#include <algorithm>

#include "promql/printer.h"

namespace precis::metrics {

Planned::Planned(const CompiledQuery& compiled, planner::Query demands, std::vector<promql::DemandNodes> demand_nodes,
                 Millis planned_range, planner::QueryPlan chosen, const planner::Facts& facts, bool with_others)
    : query(std::move(demands)),
      nodes(std::move(demand_nodes)),
      range(planned_range),
      plan(std::move(chosen)),
      is_joint(with_others) {
  if (plan.demands.size() != query.demands.size()) fail(ErrorCode::Unsupported, "the plan has no way to serve it");
  for (std::size_t index = 0; index < query.demands.size(); ++index) {
    const planner::Demand& demand = query.demands[index];
    const planner::Choice& way = choice(index);
    if (!way.forms.empty() && way.forms.front().sketch)
      sketches.emplace(nodes[index].own->id, *way.forms.front().sketch);
    if (index >= compiled.selectors.size()) continue;
    const auto& selector = nodes[index].own->get<promql::Selector>();
    const bool is_own = way.filter == demand.filter;
    promql::Matchers matchers = is_own ? selector.matchers : promql::matchers_within(selector, way.filter);
    std::string key = is_own ? compiled.selectors[index].key : promql::print(matchers);
    reads.push_back({std::move(matchers), std::move(key), facts.volume({demand.source, way.filter}),
                     facts.volume({demand.source, demand.filter})});
  }
}

std::optional<std::size_t> Planned::demand_with(const promql::Expr* promql::DemandNodes::* role,
                                                const promql::Expr& node) const {
  const auto found = std::ranges::find(nodes, &node, role);
  return found == nodes.end() ? std::nullopt : std::optional(static_cast<std::size_t>(found - nodes.begin()));
}

}  // namespace precis::metrics
