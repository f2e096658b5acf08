#pragma once

#include <vector>

#include "base/interval.h"
#include "promql/ast.h"

namespace precis::promql {

// The samples that an expression reads through one of its selectors.
struct Input {
  const Expr* selector;
  Interval reach;  // Counted from the time of evaluation; under an `@`, from the epoch.
  bool anchored;

  // What evaluations at these times read.
  Interval at(Interval times) const {
    return anchored ? reach : Interval{times.from + reach.from, times.to + reach.to};
  }
  // The times of the evaluations that read any of these samples.
  Interval readers_of(Interval samples) const {
    if (anchored) return reach.overlaps(samples) ? kAllTime : Interval{};
    return {samples.from - reach.to, samples.to - reach.from};
  }
};

// The time that an `@` names, in a request whose steps lie in `request`.
Time anchor_time(const Shift& shift, Interval request);

// One for each selector, in the order of the text.
std::vector<Input> inputs_of(const Expr& expr, Interval request, const Dialect& dialect);

// Whether the value at a step depends on the range that was asked for, through `start()` or `end()`.
bool depends_on_request(const Expr& expr);

}  // namespace precis::promql
