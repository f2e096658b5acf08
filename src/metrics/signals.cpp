#include "metrics/signals.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <array>

namespace precis::metrics {
namespace {

struct Source {
  std::string_view metric;
  double Signals::* field;
  bool required = false;
};

constexpr auto kSources = std::to_array<Source>({
    {"process_start_time_seconds", &Signals::start_time, true},
    {"prometheus_config_last_reload_success_timestamp_seconds", &Signals::reload_time, true},
    {"prometheus_tsdb_head_max_time", &Signals::newest, true},
    {"prometheus_tsdb_lowest_timestamp", &Signals::oldest, true},
    {"prometheus_tsdb_blocks_loaded", &Signals::blocks, true},
    {"prometheus_tsdb_compactions_total", &Signals::compactions, true},
    {"prometheus_tsdb_head_truncations_total", &Signals::head_truncations, true},
    {"prometheus_tsdb_head_active_appenders", &Signals::open_appends, true},
    {"prometheus_tsdb_storage_blocks_bytes", &Signals::block_bytes},
    {"prometheus_tsdb_head_samples_appended_total", &Signals::appended},
    {"prometheus_tsdb_head_out_of_order_samples_appended_total", &Signals::out_of_order},
    {"prometheus_tsdb_time_retentions_total", &Signals::retentions},
    {"prometheus_tsdb_size_retentions_total", &Signals::retentions},
    {"prometheus_http_requests_total", &Signals::deletes},
});

}  // namespace

// Moving the head into a block adds one block and changes no sample. Any other change of blocks may hide a backfill.
bool history_may_differ(const Signals& before, const Signals& now) {
  const double compactions = now.compactions - before.compactions;
  const bool explained = now.blocks - before.blocks == compactions &&
                         now.head_truncations - before.head_truncations == compactions &&
                         (compactions != 0 || now.block_bytes == before.block_bytes);
  return !explained || now.start_time != before.start_time || now.deletes != before.deletes ||
         now.retentions != before.retentions || now.oldest != before.oldest;
}

std::optional<Signals> parse_signals(std::string_view page) {
  Signals signals;
  std::array<bool, kSources.size()> seen{};
  for (const std::string_view line : absl::StrSplit(page, '\n')) {
    if (!line.starts_with("pro")) continue;
    const auto* source = std::ranges::find(kSources, line.substr(0, line.find_first_of("{ ")), &Source::metric);
    if (source == kSources.end() || (source->field == &Signals::deletes && !line.contains("/delete_series"))) continue;
    double value = 0;
    if (!absl::SimpleAtod(line.substr(line.rfind(' ') + 1), &value)) return std::nullopt;
    signals.*source->field += value;
    seen.at(static_cast<std::size_t>(source - kSources.begin())) = true;
  }
  for (std::size_t index = 0; index < kSources.size(); ++index) {
    if (kSources.at(index).required && !seen.at(index)) return std::nullopt;
  }
  return signals;
}

}  // namespace precis::metrics
