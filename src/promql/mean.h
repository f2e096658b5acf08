#pragma once

#include "promql/dialect.h"
#include "promql/value.h"
#include "summary/sum.h"

namespace precis::promql {

// A sum that cannot overflow, for a mean that need not.
struct ScaledSum {
  static constexpr double kScale = 0x1p64;
  summary::Compensated total;

  void add(double value) { total.add(value / kScale); }
  // `mean` is from the plain sum of the same values.
  Value mended(Value mean, const summary::Sum& sum) const;
};

// The upstream's mean of values that it may have added in another order than `sum` did.
Value mean_in_any_order(const summary::Sum& sum, MeanMethod method);
// The upstream's avg_over_time.
Value mean_in_order(Samples samples, MeanMethod method);

}  // namespace precis::promql
