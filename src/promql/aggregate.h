#pragma once

#include "promql/matrix.h"

namespace precis::promql {

// A sum or a mean of estimates keeps their relative error only if they have one sign, and fails otherwise.
enum class Signs : std::uint8_t { Any, MustAgree };

// sum, avg, count, min, max, group, stddev, stdvar and quantile. `rank` is the quantile's parameter.
Matrix aggregate(const Aggregate& how, double rank, const Rows& input, std::size_t steps, Signs signs,
                 const Dialect& dialect);

// topk and bottomk. Fails on a tie for the last place, which the upstream breaks by its order of series.
Matrix take_ranked(const Aggregate& how, double how_many, Matrix input);

Matrix count_values(const Aggregate& how, const std::string& label, const Matrix& input);

// What a quantile is when its rank is not in [0, 1]. Fails where the upstream would add a warning.
double quantile_out_of_range(double rank, const Dialect& dialect);
inline bool is_valid_rank(double rank) { return rank >= 0 && rank <= 1; }

}  // namespace precis::promql
