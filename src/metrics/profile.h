#pragma once

#include <map>
#include <string>

#include "metrics/upstream.h"
#include "promql/dialect.h"

namespace precis::metrics {

// What a server's configuration file says that matters to reading from it.
struct ServerConfig {
  std::map<std::string, std::string, std::less<>> external_labels;
  Millis out_of_order_window = 0;

  bool operator==(const ServerConfig&) const = default;
};

// All that precis must know of a server, and that changes only by a restart or a reload.
struct Profile {
  promql::Dialect dialect;
  ServerConfig config;
  // How far behind its newest sample it takes one that is in order for its own series.
  Millis append_window = kHour;
  // What it tells a browser at this identity's origin.
  http::Headers cors_headers{};

  bool operator==(const Profile&) const = default;
};

// Both fail for a server whose answers precis cannot reproduce from its raw samples.
ServerConfig read_config(const Upstream& upstream, const Cancellation& cancellation);
Profile learn_profile(const Upstream& upstream, const Cancellation& cancellation);

}  // namespace precis::metrics
