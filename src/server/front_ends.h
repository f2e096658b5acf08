#pragma once

#include <vector>

#include "planner/workload.h"

namespace precis::server {

// The demands of each query, whatever its language. Fails, naming the line, on a query that is not valid.
std::vector<planner::Query> lower_workload(const planner::Workload& workload);

}  // namespace precis::server
