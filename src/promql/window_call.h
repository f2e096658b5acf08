#pragma once

#include <array>
#include <optional>
#include <vector>

#include "base/cancellation.h"
#include "promql/dialect.h"
#include "promql/functions.h"
#include "promql/grid.h"
#include "promql/matrix.h"
#include "summary/families.h"

namespace precis::promql {

// The window that each step of a grid reads.
struct Windows {
  Grid grid;
  Interval first;
  Millis advance;  // The grid's step, or zero under an `@`.

  Interval at(std::size_t step) const {
    const Millis moved = static_cast<Millis>(step) * advance;
    return {first.from + moved, first.to + moved};
  }
  Interval span() const { return first.hull(at(grid.count - 1)); }
};

// A function such as rate, bound to its windows and to the value of its scalar arguments at each step.
struct WindowCall {
  const Function* function;
  const Dialect* dialect;
  Windows windows;
  Millis range;
  const Cancellation* cancellation;
  std::array<std::vector<double>, 2> parameters{};
};

// The function's value at one step, from a summary of that step's window, which holds at least one sample.
// Its slack allows for a summary that was merged from parts.
Value read_out(const WindowCall& call, std::size_t step, const summary::Sum& sum);
Value read_out(const WindowCall& call, std::size_t step, const summary::Extremes& extremes);
Value read_out(const WindowCall& call, std::size_t step, const summary::Moments& moments);
Value read_out(const WindowCall& call, std::size_t step, const summary::Counter& counter);
Value read_out(const WindowCall& call, std::size_t step, const summary::Latest& latest);
Value read_out(const WindowCall& call, std::size_t step, const summary::SortedValues& values);

// rate, increase or delta, from the ends of two or more samples and the change between them.
inline double extrapolate(const WindowCall& call, Interval window, Sample first, Time last, std::size_t count,
                          double change) {
  const double sampled = seconds(last - first.time);
  const double spacing = sampled / static_cast<double>(count - 1);
  const auto limited = [&](double gap) { return gap >= spacing * 1.1 ? spacing / 2 : gap; };
  double before = seconds(first.time - (window.to - call.range));
  if (call.dialect->limits_gap_before_zero) before = limited(before);
  // A counter is not extended back to where it would be negative.
  if (call.function->id != FunctionId::Delta && change > 0 && first.value >= 0) {
    before = std::min(before, sampled * (first.value / change));
  }
  if (!call.dialect->limits_gap_before_zero) before = limited(before);
  const double factor = (sampled + before + limited(seconds(window.to - last))) / sampled;
  if (call.function->id != FunctionId::Rate) return change * factor;
  return call.dialect->rate_divides_last ? change * factor / seconds(call.range)
                                         : change * (factor / seconds(call.range));
}

}  // namespace precis::promql
