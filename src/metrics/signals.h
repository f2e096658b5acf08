#pragma once

#include <optional>
#include <string_view>

namespace precis::metrics {

// The upstream's own counts of everything that can change what it stores.
struct Signals {
  double start_time = 0;
  double reload_time = 0;
  double newest = 0;
  double oldest = 0;
  double deletes = 0;
  double blocks = 0;
  double block_bytes = 0;
  double compactions = 0;
  double head_truncations = 0;
  double retentions = 0;
  double out_of_order = 0;
  double appended = 0;
  double open_appends = 0;
};

// Nothing unless it is the /metrics page of a Prometheus server.
std::optional<Signals> parse_signals(std::string_view page);

// Whether anything but ordinary and out-of-order writes may have happened in between.
bool history_may_differ(const Signals& before, const Signals& now);

}  // namespace precis::metrics
