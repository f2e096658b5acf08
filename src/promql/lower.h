#pragma once

#include <vector>

#include "planner/demand.h"
#include "promql/ast.h"

namespace precis::promql {

// A demand for each selector, in the order of the text. With no `step` the query is an instant one.
std::vector<planner::Demand> lower(const Expr& expr, Millis range, Millis step, const Dialect& dialect);

}  // namespace precis::promql
