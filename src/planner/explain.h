#pragma once

#include "planner/candidates.h"

namespace precis::planner {

// Adds to the plan why the other candidates of each query lost, and a runner-up unless it has one.
void explain(std::span<const Query> queries, const Candidates& candidates, const Problem& problem,
             const std::vector<Picks>& picks, Plan& plan);

// For a workload that has no plan within its limits.
std::string explain_failure(std::span<const Query> queries, const Candidates& candidates, const Problem& problem);

}  // namespace precis::planner
