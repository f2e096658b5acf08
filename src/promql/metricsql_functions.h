#pragma once

#include <string_view>

// The kinds of MetricsQL's functions, by their names in lower case.
namespace precis::promql::metricsql {

bool is_aggregate(std::string_view name);
// Any function or aggregate that VictoriaMetrics has.
bool is_known(std::string_view name);
// Whether its value at a step is the same in whatever range it is asked for.
bool works_step_by_step(std::string_view name);

}  // namespace precis::promql::metricsql
