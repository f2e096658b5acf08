#pragma once

#include <string_view>

#include "promql/ast.h"

namespace precis::promql::metricsql {

// The dialect in which the engine evaluates that subset.
Dialect dialect();

// The part of MetricsQL that means what the engine computes from raw samples: windows of a stated length that merge
// exactly, under plain aggregations and arithmetic. Fails on anything else, which only VictoriaMetrics can evaluate.
Expr exact_subset(std::string_view query, const Dialect& dialect);

}  // namespace precis::promql::metricsql
