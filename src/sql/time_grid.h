#pragma once

#include "sql/aggregation.h"

namespace precis::sql {

using tables::Bucket;
using tables::Grid;

// The nearest boundary at or before a time, and at or after it.
std::int64_t floor_on(Grid grid, std::int64_t time);
std::int64_t ceil_on(Grid grid, std::int64_t time);
// Whether each boundary of `coarse` is one of `fine`.
bool refines(Grid fine, Grid coarse);

// A function of a time column whose value changes only at the boundaries of a grid, such as year(ts).
struct Grain {
  Bucket bucket;
  bool truncates;  // Its value is the boundary before.
};
std::optional<Grain> grain_of(const Scalar& scalar);

// A comparison of a time column with a constant. Times are the column's own: on the wall clock, unless it has a zone.
struct TimeBound {
  Column column;
  Interval inner;  // It holds at all these times,
  Interval outer;  // and at none outside these.
  bool moves;
};
std::optional<TimeBound> time_bound_of(const Scalar& condition, const Zone& zone);

// Conditions that keep a column, or a key, to these times.
std::vector<std::string> within(const std::string& sql, const std::string& type, Interval times);

}  // namespace precis::sql
