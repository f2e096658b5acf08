#pragma once

#include <cstddef>

#include "base/interval.h"

namespace precis::promql {

// The times at which an expression is evaluated. Steps also have absolute numbers, which are the same on every grid
// of one step and phase.
struct Grid {
  Time start = 0;
  Millis step = 1;
  std::size_t count = 1;

  Time at(std::size_t index) const { return start + (static_cast<Time>(index) * step); }
  Interval times() const { return count == 0 ? Interval{} : Interval{start, at(count - 1)}; }

  Millis phase() const { return start - (floor_div(start, step) * step); }
  Interval numbers() const { return numbers_within(times()); }
  Interval numbers_within(Interval span) const {
    return {ceil_div(span.from - phase(), step), floor_div(span.to - phase(), step)};
  }
  Grid numbered(Interval steps) const {
    return {phase() + (steps.from * step), step, static_cast<std::size_t>(steps.size())};
  }
};

}  // namespace precis::promql
