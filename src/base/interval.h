#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "base/time.h"

namespace precis {

// The integers from `from` to `to`, both included: times, or the numbers of steps or panes.
struct Interval {
  std::int64_t from = kLatest;
  std::int64_t to = kEarliest;

  bool empty() const { return from > to; }
  std::int64_t size() const { return empty() ? 0 : to - from + 1; }
  bool contains(std::int64_t point) const { return from <= point && point <= to; }
  bool contains(Interval other) const { return other.empty() || (from <= other.from && other.to <= to); }
  bool overlaps(Interval other) const { return !intersection(other).empty(); }
  Interval intersection(Interval other) const { return {std::max(from, other.from), std::min(to, other.to)}; }
  Interval hull(Interval other) const {
    if (empty() || other.empty()) return empty() ? other : *this;
    return {std::min(from, other.from), std::max(to, other.to)};
  }
  bool operator==(const Interval&) const = default;
};

inline constexpr Interval kAllTime{kEarliest, kLatest};

// A set of integers, as sorted intervals that neither overlap nor touch.
class IntervalSet {
 public:
  IntervalSet() = default;
  explicit IntervalSet(Interval only) { add(only); }

  void add(Interval added);
  void add(const IntervalSet& others);
  void remove(Interval removed);
  IntervalSet without(const IntervalSet& others) const;
  IntervalSet within(Interval bounds) const;

  bool contains(Interval wanted) const;
  bool overlaps(Interval other) const;
  bool empty() const { return parts_.empty(); }
  std::int64_t size() const;
  Interval hull() const { return empty() ? Interval{} : parts_.front().hull(parts_.back()); }

  auto begin() const { return parts_.begin(); }
  auto end() const { return parts_.end(); }

 private:
  std::vector<Interval> parts_;
};

}  // namespace precis
