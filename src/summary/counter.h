#pragma once

#include <cmath>
#include <cstdint>

#include "summary/summary.h"

namespace precis::summary {

// The ends of a run of samples and what happened between them: enough for rates, resets and changes. Exact.
class Counter {
 public:
  using Input = Sample;

  void add(Samples batch) {
    if (batch.empty()) return;
    Counter part;
    part.first_ = batch.front();
    part.last_ = batch.back();
    part.count_ = static_cast<std::uint32_t>(batch.size());
    for (std::size_t index = 1; index < batch.size(); ++index) part.step(batch[index - 1].value, batch[index].value);
    merge(part);
  }

  void merge(const Counter& later) {
    if (later.count_ == 0) return;
    if (count_ == 0) {
      *this = later;
      return;
    }
    step(last_.value, later.first_.value);
    last_ = later.last_;
    count_ += later.count_;
    lost_ += later.lost_;
    resets_ += later.resets_;
    changes_ += later.changes_;
    lost_is_whole_ = lost_is_whole_ && later.lost_is_whole_;
  }

  std::size_t count() const { return count_; }
  static std::size_t bytes() { return sizeof(Counter); }
  Sample first() const { return first_; }
  Sample last() const { return last_; }
  std::size_t resets() const { return resets_; }
  // NaN followed by NaN is no change.
  std::size_t changes() const { return changes_; }
  // The sum of the values just before each reset, and whether each was a whole number, and not negative.
  double lost() const { return lost_; }
  bool lost_is_whole() const { return lost_is_whole_; }

  auto fields(this auto& self) {
    return std::tie(self.first_, self.last_, self.lost_, self.count_, self.resets_, self.changes_, self.lost_is_whole_);
  }

 private:
  void step(double before, double after) {
    changes_ += before != after && !(std::isnan(before) && std::isnan(after)) ? 1 : 0;
    if (after < before) [[unlikely]] {
      ++resets_;
      lost_ += before;
      lost_is_whole_ = lost_is_whole_ && before == std::abs(std::trunc(before));
    }
  }

  Sample first_{};
  Sample last_{};
  double lost_ = 0;
  std::uint32_t count_ = 0;
  std::uint32_t resets_ = 0;
  std::uint32_t changes_ = 0;
  bool lost_is_whole_ = true;
};
static_assert(Summary<Counter>);

}  // namespace precis::summary
