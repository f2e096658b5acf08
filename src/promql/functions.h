#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "summary/family.h"

namespace precis::promql {

enum class Type : char { Scalar = 's', Vector = 'v', Matrix = 'm', String = 't' };

// clang-format off
enum class FunctionId : std::uint8_t {
  // Of a window of samples.
  Rate, Increase, Delta, Irate, Idelta, Resets, Changes, Deriv, PredictLinear, Smoothing, SumOverTime, CountOverTime,
  AvgOverTime, MinOverTime, MaxOverTime, StddevOverTime, StdvarOverTime, QuantileOverTime, MadOverTime, FirstOverTime,
  LastOverTime, PresentOverTime, AbsentOverTime,
  // Of one value.
  Abs, Ceil, Floor, Round, Sgn, Sqrt, Exp, Ln, Log2, Log10, Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Tanh, Asinh,
  Acosh, Atanh, Rad, Deg, Clamp, ClampMin, ClampMax, Minute, Hour, DayOfWeek, DayOfMonth, DayOfYear, DaysInMonth,
  Month, Year,
  // The rest.
  Time, Pi, Scalar, Vector, Timestamp, Absent, Sort, SortDesc, LabelReplace, LabelJoin, HistogramQuantile,
  HistogramFraction, OfNativeHistogram, Start, End, MinOf, MaxOf, Step, Range,
};
// clang-format on

struct Function {
  std::string_view name;
  FunctionId id;
  // A letter of Type for each parameter. A last `?` makes the one before it optional, and `*` repeatable.
  std::string_view parameters;
  summary::Intent intent{};
  Type result = Type::Vector;
  // For a function that only some servers have: a call that finds out.
  std::string_view probe{};

  bool takes_window() const { return parameters.contains(static_cast<char>(Type::Matrix)); }
  std::size_t window_argument() const { return parameters.find(static_cast<char>(Type::Matrix)); }
};

std::span<const Function> all_functions();
// Null for a function that precis does not evaluate.
const Function* find_function(std::string_view name);

}  // namespace precis::promql
