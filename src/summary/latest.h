#pragma once

#include <algorithm>
#include <array>

#include "summary/summary.h"

namespace precis::summary {

// The newest two samples. Exact.
class Latest {
 public:
  using Input = Sample;

  void add(Samples batch) {
    for (const Sample& sample : batch.last(std::min(batch.size(), newest_.size()))) newest_ = {newest_[1], sample};
    count_ += batch.size();
  }
  void merge(const Latest& later) {
    add(later.samples());
    count_ += later.count_ - later.samples().size();
  }

  std::size_t count() const { return count_; }
  static std::size_t bytes() { return sizeof(Latest); }
  Samples samples() const { return Samples(newest_).last(std::min(count_, newest_.size())); }

  auto fields(this auto& self) { return std::tie(self.newest_, self.count_); }

 private:
  std::array<Sample, 2> newest_{};
  std::size_t count_ = 0;
};
static_assert(Summary<Latest>);

}  // namespace precis::summary
