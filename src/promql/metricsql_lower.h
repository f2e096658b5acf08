#pragma once

#include <string_view>
#include <vector>

#include "planner/demand.h"

namespace precis::promql::metricsql {

// The demands of a range query whose steps VictoriaMetrics computes: one for each selector, which only kept steps can
// serve. Fails as Unsupported where nothing can be kept, and otherwise on a query that is not MetricsQL.
std::vector<planner::Demand> lower_delegated(std::string_view query, Millis range, Millis step);

}  // namespace precis::promql::metricsql
