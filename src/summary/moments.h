#pragma once

#include "summary/extremes.h"

namespace precis::summary {

// Centred moments of time and value: variance and linear regression. NaN after any NaN or infinite input.
class Moments {
 public:
  using Input = Sample;

  void add(Samples batch);
  void merge(const Moments& later);

  std::size_t count() const { return range_.count(); }
  static std::size_t bytes() { return sizeof(Moments); }
  const Extremes& range() const { return range_; }

  double mean() const { return mean_value_; }
  double variance() const { return value_spread_ / static_cast<double>(count()); }
  // In seconds, and per second.
  double mean_time_since(Time reference) const { return seconds(origin_ - reference) + mean_time_; }
  double mean_time_since_first() const { return mean_time_; }
  double time_variance() const { return time_spread_ / static_cast<double>(count()); }
  double slope() const { return joint_spread_ / time_spread_; }

  auto fields(this auto& self) {
    return std::tie(self.range_, self.origin_, self.mean_time_, self.mean_value_, self.time_spread_, self.value_spread_,
                    self.joint_spread_);
  }

 private:
  Extremes range_;
  Time origin_ = 0;  // Times count from the first sample, where doubles are still fine enough.
  double mean_time_ = 0;
  double mean_value_ = 0;
  double time_spread_ = 0;
  double value_spread_ = 0;
  double joint_spread_ = 0;
};
static_assert(Summary<Moments>);

}  // namespace precis::summary
