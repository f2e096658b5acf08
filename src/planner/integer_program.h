#pragma once

#include "base/time.h"
#include "planner/problem.h"

namespace precis::planner {

struct Solved {
  std::optional<std::vector<Picks>> picks;  // Nothing if no plan within the limits was found.
  double lower_bound = 0;
  bool proven = false;
};

// Solves with HiGHS. `start` is a plan within the limits, and the answer if the deadline comes before a better one.
Solved solve_integer_program(const Problem& problem, std::optional<std::vector<Picks>> start, Instant deadline);

}  // namespace precis::planner
