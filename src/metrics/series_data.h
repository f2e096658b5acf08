#pragma once

#include <vector>

#include "metrics/xor_chunk.h"

namespace precis {
class ArchiveReader;
class ArchiveWriter;
}  // namespace precis

namespace precis::metrics {

// The raw samples of one series: compressed chunks, and then the newest few as they are, where they can grow.
class SeriesData {
 public:
  // Appends the samples in `span`.
  void read(Interval span, std::vector<Sample>& out) const;

  // With the very same bits.
  bool holds(Sample sample) const;

  // A short read waits mostly for memory. These ask for it ahead of time: the first well ahead, the second nearer.
  void prefetch_index(Interval span) const;
  void prefetch_chunks(Interval span) const;

  // Makes the samples in `span` equal to those of `chunks`, which may overlap and reach beyond it.
  // Returns the times from the first difference to the last.
  Interval replace(Interval span, std::vector<XorChunk> chunks);
  enum class Added : std::uint8_t { New, Repeated, Conflicting };
  // In any order of time. Of two values at one time the first stays.
  Added add(Sample sample);
  void erase(Interval span);
  // Decodes the newest samples, for a series that is about to grow.
  void open_tail();

  // kEarliest if there is none.
  Time last_time() const { return last_time_; }
  // The usual time between samples, or zero if unknown.
  Millis spacing() const;
  std::size_t heap_bytes() const;

  void save(ArchiveWriter& archive) const;
  void load(ArchiveReader& archive);

 private:
  std::vector<XorChunk>::const_iterator first_chunk_in(Interval span) const;
  std::vector<XorChunk>::const_iterator chunk_near(Time time) const;
  bool may_hold(Interval span) const;
  void adopt(std::span<XorChunk> chunks);
  void insert(Samples samples);
  void insert_late(Sample sample);
  void append(Samples samples);
  void compress_tail(std::size_t count);
  void note_ends();

  std::vector<XorChunk> chunks_;  // In time order, with no overlap.
  std::vector<Sample> tail_;
  std::size_t chunk_bytes_ = 0;
  // Copies of what the two vectors say, which spare a pass over all series a cache miss for each.
  Interval chunk_times_;
  Time tail_from_ = kLatest;
  Time last_time_ = kEarliest;
};

}  // namespace precis::metrics
