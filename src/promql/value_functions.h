#pragma once

#include <span>

#include "promql/matrix.h"

namespace precis::promql {

// As Go's math.Max and math.Min: an infinity on its own side wins even over NaN.
inline double larger(double left, double right) {
  if (left == kInfinity || right == kInfinity) return kInfinity;
  if (std::isnan(left) || std::isnan(right)) return kNaN;
  return left > right || (left == right && std::signbit(right)) ? left : right;
}
inline double smaller(double left, double right) { return -larger(-left, -right); }

// A function of each value alone, such as abs, clamp or hour, with its scalar arguments. Drops the metric's name.
Matrix map_values(FunctionId function, Matrix input, std::span<const Matrix> scalars);

}  // namespace precis::promql
