#include "promql/value_functions.h"

#include <absl/time/civil_time.h>

#include <numbers>

#include "base/parallel.h"

namespace precis::promql {
namespace {

using Id = FunctionId;

double calendar_field(Id function, double time) {
  if (!(std::abs(time) < 1e15)) fail(ErrorCode::Unsupported, "the date of a value that is no time");
  const absl::CivilSecond moment = absl::CivilSecond(1970, 1, 1) + static_cast<std::int64_t>(time);
  switch (function) {
    case Id::Minute: return moment.minute();
    case Id::Hour: return moment.hour();
    case Id::DayOfWeek: return (static_cast<int>(absl::GetWeekday(moment)) + 1) % 7;
    case Id::DayOfMonth: return moment.day();
    case Id::DayOfYear: return absl::GetYearDay(moment);
    case Id::DaysInMonth: return (absl::CivilDay(absl::CivilMonth(moment) + 1) - 1).day();
    case Id::Month: return moment.month();
    default: return static_cast<double>(moment.year());
  }
}

double compute(Id function, double value, double first, double second) {
  switch (function) {
    case Id::Abs: return std::abs(value);
    case Id::Ceil: return std::ceil(value);
    case Id::Floor: return std::floor(value);
    case Id::Round: return std::floor((value * (1 / first)) + 0.5) / (1 / first);
    case Id::Sgn: return value == 0 || std::isnan(value) ? value : std::copysign(1, value);
    case Id::Sqrt: return std::sqrt(value);
    case Id::Exp: return std::exp(value);
    case Id::Ln: return std::log(value);
    case Id::Log2: return std::log2(value);
    case Id::Log10: return std::log10(value);
    case Id::Sin: return std::sin(value);
    case Id::Cos: return std::cos(value);
    case Id::Tan: return std::tan(value);
    case Id::Asin: return std::asin(value);
    case Id::Acos: return std::acos(value);
    case Id::Atan: return std::atan(value);
    case Id::Sinh: return std::sinh(value);
    case Id::Cosh: return std::cosh(value);
    case Id::Tanh: return std::tanh(value);
    case Id::Asinh: return std::asinh(value);
    case Id::Acosh: return std::acosh(value);
    case Id::Atanh: return std::atanh(value);
    case Id::Rad: return value * std::numbers::pi / 180;
    case Id::Deg: return value * 180 / std::numbers::pi;
    case Id::Clamp: return second < first ? kAbsent : larger(first, smaller(second, value));
    case Id::MaxOf:
    case Id::ClampMin: return larger(first, value);
    case Id::MinOf:
    case Id::ClampMax: return smaller(first, value);
    default: return calendar_field(function, value);
  }
}

// Go has its own versions of these, whose last bits differ from the C library's.
bool is_transcendental(Id function) { return function >= Id::Exp && function <= Id::Atanh; }

Value with_library_slack(Id function, double input, Value result) {
  // Go overflows a little sooner, and takes no care over subnormal numbers.
  const bool exponential = function == Id::Exp || function == Id::Sinh || function == Id::Cosh;
  if ((exponential && std::abs(input) > 700 && std::abs(input) < 750) || std::fpclassify(input) == FP_SUBNORMAL) {
    return {result.value, kInfinity};
  }
  // It finds these by a subtraction, so their error does not shrink with them.
  const bool by_subtraction = function == Id::Log2 || function == Id::Log10 || function == Id::Acos;
  if (by_subtraction && input != 1 && std::isfinite(result.value)) result.slack += 4 * kUlp;
  return rounded(result, 16);
}

}  // namespace

Matrix map_values(FunctionId function, Matrix input, std::span<const Matrix> scalars) {
  if (is_transcendental(function)) input.allow_slack();
  for (const Matrix& scalar : scalars) {
    if (std::ranges::any_of(scalar.row(0).slack, std::identity())) undecided("a function's parameter");
  }
  parallel_for(input.rows(), 10.0 * static_cast<double>(input.steps()), [&](std::size_t index) {
    const Row row = input.row(index);
    for (std::size_t step = 0; step < row.size(); ++step) {
      if (!row.has(step)) continue;
      const auto parameter = [&](std::size_t which) {
        return which < scalars.size() ? scalars[which].row(0).values[step] : 1;
      };
      const Value result =
          through([&](double value) { return compute(function, value, parameter(0), parameter(1)); }, row[step]);
      row.set(step, is_transcendental(function) ? with_library_slack(function, row.values[step], result) : result);
    }
  });
  input.settle_slack();
  return drop_names(std::move(input));
}

}  // namespace precis::promql
