#pragma once

#include "planner/problem.h"

namespace precis::planner {

// The oracle for `search`, with which it shares nothing: tries every combination of options, and leaves a partial plan
// only once it breaks a limit or costs more than two whole ones. Nothing if no plan meets the limits. Fails if there
// are too many to try.
std::optional<Solution> search_exhaustively(const Problem& problem);

}  // namespace precis::planner
