#pragma once

#include <vector>

#include "metrics/xor_chunk.h"

namespace precis::metrics {

// The raw samples of one series: compressed chunks, and then the newest few as they are, where they can grow.
class SeriesData {
 public:
  // Appends the samples in `span`.
  void read(Interval span, std::vector<Sample>& out) const;

  // Makes the samples in `span` equal to those of `chunks`, which may overlap and reach beyond it.
  // Returns the times from the first difference to the last.
  Interval replace(Interval span, std::vector<XorChunk> chunks);
  void erase(Interval span);

  bool empty() const { return chunks_.empty() && tail_.empty(); }
  // kEarliest if there is none.
  Time last_time() const;
  // The usual time between samples, or zero if unknown.
  Millis spacing() const;
  std::size_t heap_bytes() const;

 private:
  std::vector<XorChunk>::const_iterator first_chunk_in(Interval span) const;
  bool may_hold(Interval span) const;
  void adopt(std::span<XorChunk> chunks);
  void insert(Samples samples);
  void append(Samples samples);
  void compress_tail(std::size_t count);

  std::vector<XorChunk> chunks_;  // In time order, with no overlap.
  std::vector<Sample> tail_;
  std::size_t chunk_bytes_ = 0;
};

}  // namespace precis::metrics
