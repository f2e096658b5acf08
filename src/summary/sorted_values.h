#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "summary/summary.h"

namespace precis::summary {

// Integers that sort as the doubles do, with NaN below everything.
inline std::uint64_t sort_key(double value) {
  const auto bits = std::bit_cast<std::uint64_t>(value);
  if (std::isnan(value)) return 0;
  return std::signbit(value) ? ~bits : bits | 1ULL << 63;
}
inline double from_sort_key(std::uint64_t key) {
  if (key == 0) return kNaN;
  return std::bit_cast<double>(key >> 63 != 0 ? key & ~(1ULL << 63) : ~key);
}

// The quantile at `rank` in [0, 1] of `count` values, interpolated between the two nearest. `neighbours(index)`
// gives the value at that place in ascending order and the next, or the last value twice.
template <class Neighbours>
double interpolate_quantile(double rank, std::size_t count, Neighbours neighbours) {
  const double place = rank * (static_cast<double>(count) - 1);
  const auto index = static_cast<std::size_t>(place);
  const double weight = place - static_cast<double>(index);
  const auto [below, above] = neighbours(index);
  return (below * (1 - weight)) + (above * weight);
}

// Reorders `keys`, which are sort keys and not empty.
double quantile_of_keys(double rank, std::span<std::uint64_t> keys);

// The values themselves, in sorted runs: exact quantiles. A merge shares the runs and copies no value.
class SortedValues {
 public:
  using Input = Sample;

  void add(Samples batch);
  void merge(const SortedValues& later);

  std::size_t count() const { return count_; }
  // Runs that were merged in count for the summary that built them.
  std::size_t bytes() const { return sizeof(SortedValues) + (runs_.capacity() * sizeof(Run)) + own_bytes_; }
  // Needs at least one value.
  double quantile(double rank) const;

  void save(auto& archive) const {
    archive.count(count_);
    for (const Run& run : runs_) {
      for (const std::uint64_t key : std::span(run.keys.get(), run.size)) archive(from_sort_key(key));
    }
  }
  void load(auto& archive) {
    std::vector<Sample> samples;
    for (std::size_t left = archive.count(); left > 0; --left) archive(samples.emplace_back().value);
    add(samples);
  }

 private:
  struct Run {
    std::shared_ptr<const std::uint64_t[]> keys;
    std::size_t size;
  };

  std::pair<double, double> neighbours(std::size_t index) const;

  std::vector<Run> runs_;
  std::size_t count_ = 0;
  std::size_t own_bytes_ = 0;
};
static_assert(Summary<SortedValues>);

}  // namespace precis::summary
