#pragma once

#include <map>
#include <optional>
#include <string>

#include "metrics/upstream.h"
#include "promql/dialect.h"
#include "promql/stitching.h"

namespace precis::metrics {

// What a server's configuration file says that matters to reading from it.
struct ServerConfig {
  std::map<std::string, std::string, std::less<>> external_labels{};
  Millis out_of_order_window = 0;
  bool exports = false;  // Raw samples come from /api/v1/export.

  bool operator==(const ServerConfig&) const = default;
};

// VictoriaMetrics's flags. The defaults are its own.
struct VictoriaFlags {
  Millis cache_offset = 5 * kMinute;  // A sample that is later than this resets its cache.
  Millis latency_offset = 30 * kSecond;
  Millis adjusts_steps_below = kMinute;  // In such a range the newest points copy the one before them.
  Millis retention = 31 * kDay;
  bool exports_what_it_queries = false;  // False until the flags have been seen.

  bool operator==(const VictoriaFlags&) const = default;
};

// All that precis must know of a server, and that changes only by a restart or a reload.
struct Profile {
  promql::Dialect dialect{};
  ServerConfig config{};
  // How far behind its newest sample it takes one that is in order for its own series.
  Millis append_window = kHour;
  // What it tells a browser at this identity's origin.
  http::Headers cors_headers{};
  // The engine follows only Prometheus in full. Any other computes the steps that precis keeps.
  promql::Evaluator evaluator = promql::Evaluator::Prometheus;
  bool aligns_ranges = false;  // It moves the steps of a range onto multiples of the step.
  std::optional<VictoriaFlags> victoria{};

  bool operator==(const Profile&) const = default;
};

// Fails for a server whose answers precis cannot reproduce from its raw samples.
Profile learn_prometheus(const Upstream& upstream, const Cancellation& cancellation);
// The same server if it is one; otherwise any other that speaks its API. `flags` are those that its /metrics showed.
Profile learn_any_server(const Upstream& upstream, const std::optional<VictoriaFlags>& flags,
                         const Cancellation& cancellation);
// Whether a read has to be taken in another way than `config` says.
bool config_has_changed(const Upstream& upstream, const ServerConfig& config, const Cancellation& cancellation);

}  // namespace precis::metrics
