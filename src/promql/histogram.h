#pragma once

#include <functional>
#include <string_view>

#include "promql/matrix.h"

namespace precis::promql {

// Told the metric's name and the step wherever a bucket counts less than the one below it.
using OnForcedMonotonic = std::function<void(std::string_view, std::size_t)>;

// Over classic histograms, whose buckets are series with an `le` label.
Matrix histogram_quantile(ConstRow ranks, const Matrix& buckets, const Dialect& dialect,
                          const OnForcedMonotonic& on_forced);

}  // namespace precis::promql
