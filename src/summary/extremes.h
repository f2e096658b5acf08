#pragma once

#include <algorithm>
#include <cstdint>

#include "summary/summary.h"

namespace precis::summary {

// The least and the greatest value. Exact. NaN only when every input was NaN.
class Extremes {
 public:
  using Input = Sample;

  void add(double value) {
    least_ = std::min(least_, value);
    greatest_ = std::max(greatest_, value);
    ++count_;
  }
  void add(Samples batch) {
    for (const Sample& sample : batch) add(sample.value);
  }
  void merge(const Extremes& later) {
    least_ = std::min(least_, later.least_);
    greatest_ = std::max(greatest_, later.greatest_);
    count_ += later.count_;
  }

  std::size_t count() const { return count_; }
  static std::size_t bytes() { return sizeof(Extremes); }
  double least() const { return least_ <= greatest_ ? least_ : kNaN; }
  double greatest() const { return least_ <= greatest_ ? greatest_ : kNaN; }

  auto fields(this auto& self) { return std::tie(self.least_, self.greatest_, self.count_); }

 private:
  double least_ = kInfinity;
  double greatest_ = -kInfinity;
  std::uint64_t count_ = 0;
};
static_assert(Summary<Extremes>);

}  // namespace precis::summary
