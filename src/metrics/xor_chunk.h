#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "base/interval.h"
#include "base/size.h"
#include "summary/summary.h"

namespace precis::metrics {

using summary::Sample;
using summary::Samples;

// Float samples in Prometheus's XOR encoding: differences of time differences, and changed bits of values.
class XorChunk {
 public:
  // `times` is from the first sample to the last.
  XorChunk(Interval times, std::string_view encoded);
  // From 1 to 65,535 samples in time order.
  static XorChunk encode(Samples samples);

  // Appends the samples that lie in `span`. Fails on bytes that are not a chunk of these times.
  void decode(Interval span, std::vector<Sample>& out) const;

  // Leaves out the samples after the first `count`, the last of which is at `time`.
  void end_at(std::size_t count, Time time) {
    count_ = static_cast<std::uint32_t>(count);
    times_.to = time;
  }

  Interval times() const { return times_; }
  std::string_view encoded() const { return {data_.get(), size_}; }
  std::size_t count() const { return count_; }
  std::size_t heap_bytes() const { return allocated_bytes(size_ + kPadding); }

  bool operator==(const XorChunk& other) const { return times_ == other.times_ && encoded() == other.encoded(); }

 private:
  // Zeros after the data, enough for the longest sample, so that the decoder checks its bounds once a sample.
  static constexpr std::size_t kPadding = 32;

  Interval times_;
  std::unique_ptr<char[]> data_;
  std::uint32_t size_;
  std::uint32_t count_;
};

}  // namespace precis::metrics
