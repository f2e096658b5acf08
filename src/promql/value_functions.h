#pragma once

#include <span>

#include "promql/matrix.h"

namespace precis::promql {

// A function of each value alone, such as abs, clamp or hour, with its scalar arguments. Drops the metric's name.
Matrix map_values(FunctionId function, Matrix input, std::span<const Matrix> scalars);

}  // namespace precis::promql
