#pragma once

#include <vector>

#include "planner/demand.h"
#include "promql/ast.h"

namespace precis::promql {

struct Lowered {
  // One for each selector, in the order of the text, and then one for each aggregate that a sketch may estimate.
  std::vector<planner::Demand> demands;
  std::vector<const Expr*> nodes;  // The selector or the aggregate of each.
};

// With no `step` the query is an instant one.
Lowered lower(const Expr& expr, Millis range, Millis step, const summary::AccuracyTarget& target,
              const Dialect& dialect);

}  // namespace precis::promql
