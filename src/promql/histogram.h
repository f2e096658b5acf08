#pragma once

#include <functional>

#include "promql/matrix.h"

namespace precis::promql {

// What the upstream may annotate. Each is told the labels of a series and a step.
struct BucketFaults {
  std::function<void(const Labels&, std::size_t)> has_no_bound;
  std::function<void(const Labels&, std::size_t)> is_not_monotonic;
};

// Both are over classic histograms, whose buckets are series with an `le` label.
Matrix histogram_quantile(ConstRow ranks, const Matrix& buckets, const Dialect& dialect, const BucketFaults& faults);
Matrix histogram_fraction(ConstRow lower, ConstRow upper, const Matrix& buckets, const Dialect& dialect,
                          const BucketFaults& faults);

}  // namespace precis::promql
