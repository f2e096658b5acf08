#pragma once

#include "base/time.h"
#include "planner/problem.h"

namespace precis::planner {

// The cheapest plan within the limits, or the best found by the deadline. Nothing if none was found.
std::optional<Solution> search(const Problem& problem, Instant deadline);

}  // namespace precis::planner
