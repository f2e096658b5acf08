#pragma once

#include <string>
#include <vector>

#include "metrics/compiled_query.h"
#include "planner/plan.h"
#include "promql/lower.h"

namespace precis::metrics {

// One query's part of a plan, in the terms of its expression. It never changes.
struct Planned {
  // The scan that the plan chose for one selector.
  struct Read {
    promql::Matchers matchers;
    std::string key;
    planner::Volume scanned;  // As assumed, of the scan and of the selector's own part of it.
    planner::Volume own;
  };

  Planned(const CompiledQuery& compiled, planner::Query demands, std::vector<promql::DemandNodes> demand_nodes,
          Millis planned_range, planner::QueryPlan chosen, const planner::Facts& facts, bool with_others);

  planner::Query query;
  std::vector<promql::DemandNodes> nodes;
  Millis range;
  planner::QueryPlan plan;
  bool is_joint;                                   // It was planned together with the other queries.
  std::vector<Read> reads;                         // One for each selector, as the demands begin.
  std::map<std::size_t, summary::Sized> sketches;  // By the id of the selector or the aggregate.

  const planner::Choice& choice(std::size_t demand) const { return plan.demands[demand].choice; }
  // The demand that has this node in that role.
  std::optional<std::size_t> demand_with(const promql::Expr* promql::DemandNodes::* role,
                                         const promql::Expr& node) const;
};

}  // namespace precis::metrics
