#pragma once

#include <span>

#include "promql/matrix.h"

namespace precis::promql {

// A sum or a mean of estimates keeps their relative error only if they have one sign, and fails otherwise.
enum class Signs : std::uint8_t { Any, MustAgree };

// sum, avg, count, min, max, group, stddev, stdvar and quantile. `ranks` is the quantile's parameter at each step.
Matrix aggregate(const Aggregate& how, std::span<const double> ranks, const Rows& input, std::size_t steps, Signs signs,
                 const Dialect& dialect);

Matrix count_values(const Aggregate& how, const std::string& label, const Matrix& input);

// What a quantile is when its rank is not in [0, 1].
double quantile_out_of_range(double rank);
inline bool is_valid_rank(double rank) { return rank >= 0 && rank <= 1; }

}  // namespace precis::promql
