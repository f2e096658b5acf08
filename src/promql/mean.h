#pragma once

#include "promql/dialect.h"
#include "promql/value.h"
#include "summary/sum.h"

namespace precis::promql {

// The upstream's mean of values that it may have added in another order than `sum` did.
Value mean_in_any_order(const summary::Sum& sum, MeanMethod method);
// The upstream's avg_over_time.
Value mean_in_order(Samples samples, MeanMethod method);

}  // namespace precis::promql
