#pragma once

#include <atomic>
#include <span>
#include <vector>

#include "metrics/meters.h"
#include "metrics/profile.h"
#include "metrics/xor_chunk.h"

namespace precis::metrics {

struct ReadQuery {
  promql::Matchers matchers;
  Interval span;
};

struct ReadSeries {
  std::size_t query;
  promql::Labels labels;  // As stored, without the labels that remote read adds.
  std::vector<XorChunk> chunks{};
};

// Fetches raw samples by Prometheus's streamed remote read, or by VictoriaMetrics's export.
class RemoteReader {
 public:
  RemoteReader(const Upstream& upstream, std::size_t bytes_limit, Meters& meters, std::size_t series_limit = SIZE_MAX)
      : upstream_(upstream), bytes_limit_(bytes_limit), series_limit_(series_limit), meters_(meters) {}

  // All or nothing: fails on a stream that is cut, corrupt or too large, and on any sample that is not a float.
  std::vector<ReadSeries> read(std::span<const ReadQuery> queries, const ServerConfig& config,
                               const Cancellation& cancellation);

  // Fails unless the upstream let this identity read at `not_before` or later. Its /metrics may be open to anyone.
  // Returns when it last did.
  Instant confirm_access(Instant not_before, Time near, const Cancellation& cancellation);

  const Upstream& upstream() const { return upstream_; }

 private:
  std::vector<ReadSeries> stream(std::span<const ReadQuery> queries, const ServerConfig& config,
                                 const Cancellation& cancellation);

  const Upstream& upstream_;
  std::size_t bytes_limit_;
  std::size_t series_limit_;
  Meters& meters_;
  std::timed_mutex confirming_;
  std::atomic<bool> exports_ = false;  // As of the last read.
  std::atomic<Instant> admitted_at_ = Instant::min();
};

}  // namespace precis::metrics
