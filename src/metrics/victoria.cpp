#include "metrics/victoria.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/time/time.h>
#include <re2/re2.h>

#include <cmath>
#include <map>

#include "promql/inputs.h"

namespace precis::metrics {
namespace {

using Flags = std::map<std::string_view, std::string_view>;

// In months, unless it has a unit. Zero if it cannot be read.
Millis retention_of(std::string_view text) {
  static const RE2 period(R"((\d{1,4}(?:\.\d+)?)([hdwyM]?))");
  double count = 0;
  std::string unit;
  if (!RE2::FullMatch(text, period, &count, &unit)) return 0;
  return std::llround(count * static_cast<double>(parse_duration("1" + unit).value_or(31 * kDay)));
}

std::optional<VictoriaFlags> read_flags(Flags& flags) {
  VictoriaFlags read{.retention = retention_of(flags["retentionPeriod"])};
  for (const auto& [name, field] : {std::pair("search.cacheTimestampOffset", &read.cache_offset),
                                    std::pair("search.latencyOffset", &read.latency_offset),
                                    std::pair("search.maxStepForPointsAdjustment", &read.adjusts_steps_below)}) {
    absl::Duration span;
    if (!absl::ParseDuration(flags[name], &span) || span < absl::ZeroDuration() || span > absl::Hours(1e5))
      return std::nullopt;
    *field = absl::ToInt64Milliseconds(span);
  }
  // Deduplication picks one sample of each interval, and the ends of a read cut intervals.
  read.exports_what_it_queries = flags["dedup.minScrapeInterval"] == "0s" && flags["downsampling.period"].empty() &&
                                 flags["search.treatDotsAsIsInRegexps"] != "true" &&
                                 flags["search.noStaleMarkers"] != "true";
  return read;
}

}  // namespace

VictoriaPage parse_victoria_page(std::string_view page) {
  static const RE2 flag(R"re(flag\{name="([^"]*)", value="([^"]*)")re");
  if (!page.contains("\nvm_app_start_timestamp ")) return {};
  Flags flags;
  std::optional<double> resets;
  bool takes_writes = false;
  Signals signals;
  for (std::string_view line : absl::StrSplit(page, '\n')) {
    const auto number = [&] {
      double value = 0;
      return absl::SimpleAtod(line.substr(line.rfind(' ') + 1), &value) ? value : std::nan("");
    };
    std::string_view name;
    std::string_view value;
    if (line.starts_with("flag{") && RE2::Consume(&line, flag, &name, &value)) flags[name] = value;
    // The counter has had two names.
    if (line.starts_with("vm_rollup_result_cache_resets_total ") ||
        line.starts_with(R"(vm_cache_resets_total{type="promql/rollupResult"})")) {
      resets = number();
    }
    if (line.starts_with("vm_app_start_timestamp ")) signals.start_time = number();
    if (line.starts_with("vm_app_uptime_seconds ")) signals.newest = number();
    takes_writes = takes_writes || line.starts_with("vm_rows_added_to_storage_total ");
  }
  VictoriaPage read{.flags = read_flags(flags)};
  if (!read.flags || !resets || !takes_writes || flags["search.disableAutoCacheReset"] != "false") return read;
  signals.deletes = *resets;
  signals.newest = (signals.start_time + signals.newest) * 1000;  // It measures lateness by its clock.
  read.signals = signals;
  return read;
}

Times victoria_steps(Times asked, const Profile& profile) {
  constexpr std::size_t kFewestAligned = 50;
  if (asked.start < kEarliestPlainTime || asked.step % kSecond != 0) {
    fail(ErrorCode::Unsupported, "VictoriaMetrics reads such times in its own way");
  }
  const promql::Grid grid = asked.grid();
  const Millis moved = profile.aligns_ranges ? grid.phase() : 0;
  if (moved != 0 && grid.count < kFewestAligned) {
    fail(ErrorCode::Unsupported, "VictoriaMetrics does not cache a short range that is not aligned to its step");
  }
  return moved == 0 ? asked : Times{grid.start - moved, grid.times().to - moved, asked.step};
}

Times victoria_evaluation(const QueryRequest& request, const Profile& profile) {
  const VictoriaFlags& flags = *profile.victoria;
  const promql::Expr expr = value_or_fail(promql::parse(request.query, profile.dialect));
  if (!flags.exports_what_it_queries) {
    fail(ErrorCode::Unsupported, "VictoriaMetrics's flags are hidden, or make its export differ from what it queries");
  }
  const Time now = wall_time();
  Times times = request.times.is_range() ? victoria_steps(request.times, profile) : request.times;
  if (times.end > now - flags.latency_offset) {
    // A rule must not be answered for an earlier time than its own.
    if (request.not_before ||
        (times.is_range() ? times.step < flags.adjusts_steps_below : times.end >= now + flags.latency_offset)) {
      fail(ErrorCode::Unsupported, "VictoriaMetrics holds its newest points back");
    }
    const Time earlier = now - flags.latency_offset;
    if (!times.is_range()) times = {.start = earlier, .end = earlier, .stamped_later = times.end - earlier};
  }
  for (const promql::Input& input : promql::inputs_of(expr, {}, profile.dialect)) {
    if (input.at({times.start, times.end}).from < now - flags.retention) {
      fail(ErrorCode::Unsupported, "VictoriaMetrics gives no sign when samples pass its retention");
    }
  }
  return times;
}

}  // namespace precis::metrics
