#pragma once

#include <absl/functional/function_ref.h>

#include <optional>

#include "promql/matrix.h"

namespace precis::promql {

// A sum or a mean of estimates keeps their relative error only if they have one sign, and fails otherwise.
enum class Signs : std::uint8_t { Any, MustAgree };

// sum, avg, count, min, max, group, stddev, stdvar and quantile. `rank` is the quantile's parameter.
Matrix aggregate(const Aggregate& how, double rank, const Rows& input, std::size_t steps, Signs signs,
                 const Dialect& dialect);

// topk and bottomk. Fails on a tie for the last place, which the upstream breaks by its order of series, unless the
// tied series agree on the labels that the rest of the query sees.
Matrix take_ranked(const Aggregate& how, double how_many, Matrix input, const std::optional<Grouping>& seen = {});

Matrix count_values(const Aggregate& how, const std::string& label, const Matrix& input);

// Applies an aggregation to each run of steps over which its parameter stays the same.
Matrix by_runs(std::span<const double> parameters, const Matrix& input,
               absl::FunctionRef<Matrix(double parameter, Matrix run)> aggregate_run);

// What a quantile is when its rank is not in [0, 1].
double quantile_out_of_range(double rank);
inline bool is_valid_rank(double rank) { return rank >= 0 && rank <= 1; }

}  // namespace precis::promql
