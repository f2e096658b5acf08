#pragma once

#include <map>
#include <ranges>

#include "base/interval.h"

namespace precis::metrics {

// Spans that are wanted, each until some instant.
class Leases {
 public:
  static constexpr Instant kForever{std::chrono::years(200)};

  void add(Interval span, Instant until) { by_end_[std::chrono::ceil<Grain>(until)].add(span); }

  // Forgets those that have lapsed.
  IntervalSet live() {
    by_end_.erase(by_end_.begin(), by_end_.lower_bound(Clock::now()));
    IntervalSet all;
    for (const IntervalSet& spans : by_end_ | std::views::values) all.add(spans);
    return all;
  }

 private:
  using Grain = std::chrono::duration<std::int64_t, std::ratio<10>>;

  std::map<Instant, IntervalSet> by_end_;
};

}  // namespace precis::metrics
