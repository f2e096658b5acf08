#pragma once

#include <cstdint>
#include <vector>

#include "summary/summary.h"

namespace precis::summary {

// Exact quantiles of a window that only moves forward over `samples`. The samples are ranked once; the window is
// then a bitmap of ranks, so that a sample enters or leaves in O(1) and a quantile lies a short walk from the last.
class SlidingQuantile {
 public:
  // Starts again on other samples, keeping the memory.
  void reset(Samples samples);
  // The quantile of the samples from `begin` up to `end`, of which there is at least one.
  double quantile(double rank, std::size_t begin, std::size_t end);

 private:
  void toggle(std::size_t sample, std::ptrdiff_t change);
  std::size_t place_of(std::size_t index);
  std::size_t next_place(std::size_t place) const;
  double value_at(std::size_t place) const { return samples_[order_[place]].value; }

  Samples samples_;
  std::vector<std::uint64_t> order_;   // The samples' indexes by ascending value.
  std::vector<std::uint32_t> places_;  // Its inverse.
  std::vector<std::uint64_t> inside_;  // A bit for each place whose sample is in the window.
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  std::size_t cursor_ = 0;  // A word of `inside_`, and the bits that are set before it.
  std::size_t before_cursor_ = 0;
};

}  // namespace precis::summary
