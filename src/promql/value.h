#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

#include "base/error.h"
#include "summary/summary.h"

namespace precis::promql {

using summary::kInfinity;
using summary::kNaN;
using summary::kUlp;
using summary::Sample;
using summary::Samples;

// Prometheus's stale marker, which also stands for a step with no value. No arithmetic can yield this NaN.
inline constexpr double kAbsent = std::bit_cast<double>(0x7ff0000000000002ULL);
inline bool is_absent(double value) {
  return std::bit_cast<std::uint64_t>(value) == std::bit_cast<std::uint64_t>(kAbsent);
}

// A number, and how far the upstream's may lie from it. The slack is zero unless precis could not follow the
// upstream's order of additions: it does not know the order of the series, and it merges panes.
struct Value {
  double value = kAbsent;
  double slack = 0;

  bool absent() const { return is_absent(value); }
};

// Whether an answer may hold this value. The slack is a worst case, and the usual difference is far below it.
inline bool is_close_enough(Value answer) {
  constexpr double kLargestRelativeSlack = 1e-8;
  return answer.slack == 0 ||
         (std::isfinite(answer.slack) && answer.slack <= kLargestRelativeSlack * std::abs(answer.value));
}

// Whether the upstream's two values could compare differently from these.
inline bool too_close_to_call(Value left, Value right) {
  const double slack = left.slack + right.slack;
  return slack != 0 && (std::isinf(slack) || std::abs(left.value - right.value) <= slack);
}

// NaN is as far from any number as can be, and not at all from NaN.
inline double distance(double left, double right) {
  if (left == right || (std::isnan(left) && std::isnan(right))) return 0;
  return std::isnan(left - right) ? kInfinity : std::abs(left - right);
}

// Adds the error of this many roundings that the upstream may have made differently.
inline Value rounded(Value value, double roundings) {
  if (std::isfinite(value.value)) value.slack += roundings * kUlp * std::abs(value.value);
  return value;
}

// Applies a function, with the slack that the ends of the input's slack give.
template <class Function>
Value through(const Function& function, Value input) {
  const double result = function(input.value);
  if (input.slack == 0) return {result};
  if (std::isinf(input.slack)) return {result, kInfinity};
  const double spread = std::max(distance(result, function(input.value - input.slack)),
                                 distance(result, function(input.value + input.slack)));
  return {result, spread};
}

// Fails, unless an OwnVerdict holds.
void undecided(std::string_view outcome);

}  // namespace precis::promql
