#pragma once

#include <atomic>
#include <cstdint>
#include <span>

#include "base/interval.h"
#include "metrics/meters.h"
#include "metrics/series_table.h"

namespace precis::metrics {

using FeedId = std::uint64_t;

struct SeriesChange {
  Slot slot;
  Interval times;
};

inline Interval hull_of(std::span<const SeriesChange> changes) {
  Interval all;
  for (const SeriesChange& change : changes) all = all.hull(change.times);
  return all;
}

// Samples of a feed that are no longer what they were, or that it no longer vouches for.
struct Change {
  FeedId feed;
  Interval times;
  std::span<const SeriesChange> series{};  // Empty if any series may have changed.
};

// State that was computed from the samples of feeds: panes and kept steps. It is used only under a shared lock of
// each of those feeds, and told of a change under the exclusive lock of one, so it always matches their samples.
class Derived {
 public:
  Derived(Meters& meters, Holding kind) : memory(meters, kind) {}
  virtual ~Derived() = default;

  virtual void invalidate(const Change& change) = 0;

  Share memory;
  std::atomic<Instant> used_at = Clock::now();
  std::atomic<bool> is_only_copy = false;  // It cannot be built again, so it never lapses.
};

}  // namespace precis::metrics
