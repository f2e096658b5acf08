#pragma once

#include <optional>
#include <string>
#include <vector>

#include "metrics/remote_read.h"
#include "metrics/series_table.h"

namespace precis::metrics {

// A series, and all its samples in `span`.
struct Fetched {
  std::optional<Slot> slot;  // Unset for a new series.
  promql::Labels labels;
  Interval span;
  std::vector<XorChunk> chunks{};
};

// Rereads the open window without fetching most of it.
//
// Short of an out-of-order write, which the watch reports, a series grows only after its last sample. So for a series
// whose last sample is recent, the time from there on shows all that is new. The upstream's list of the series in the
// window, which is far cheaper than their samples, names the others: new, lagging and dormant series. Each of those
// is read over the whole window.
class TailReader {
 public:
  // `table` holds every series' samples in `window` as of some earlier read, and perhaps more after `read_until`.
  // Returns whatever may differ now, or nothing if a plain read is cheaper or this one proves nothing.
  std::optional<std::vector<Fetched>> read(const promql::Matchers& matchers, Interval window, const SeriesTable& table,
                                           Time read_until, planner::Volume volume, RemoteReader& reader,
                                           const ServerConfig& config, const Cancellation& cancellation);

  // Call when slots have been freed.
  void forget_listing() { listing_hash_.reset(); }

 private:
  void list_series(const promql::Matchers& matchers, Interval window, const SeriesTable& table,
                   const Upstream& upstream, const Cancellation& cancellation);

  // The last listing, which is seldom different the next time.
  std::optional<std::size_t> listing_hash_;
  std::vector<Slot> listed_;
  std::vector<promql::Labels> listed_unknown_;
};

}  // namespace precis::metrics
