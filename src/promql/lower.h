#pragma once

#include <vector>

#include "planner/demand.h"
#include "promql/ast.h"

namespace precis::promql {

// Where a demand stands in its query.
struct DemandNodes {
  const Expr* own;                  // The selector, or the aggregate to estimate.
  const Expr* aggregate = nullptr;  // Directly above the selector's function.
  const Expr* result = nullptr;     // What its `result` is the text of.
};

struct Lowered {
  // One for each selector, in the order of the text, and then one for each aggregate that a sketch may estimate.
  std::vector<planner::Demand> demands;
  std::vector<DemandNodes> nodes;
};

// With no `step` the query is an instant one.
Lowered lower(const Expr& expr, Millis range, Millis step, const summary::AccuracyTarget& target,
              const Dialect& dialect);

// The part of a selector that a scan with this filter applies.
Matchers matchers_within(const Selector& selector, const std::vector<planner::Condition>& filter);

}  // namespace precis::promql
