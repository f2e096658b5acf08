#pragma once

#include <optional>
#include <span>

#include "promql/matrix.h"

namespace precis::promql {

// topk and bottomk, with a number of places for each step. Fails on a tie for the last place, which the upstream breaks
// by its order of series, unless the tied series agree on the labels that the rest of the query sees.
Matrix take_ranked(const Aggregate& how, std::span<const double> places, const Matrix& input,
                   const std::optional<Grouping>& seen = {});

}  // namespace precis::promql
