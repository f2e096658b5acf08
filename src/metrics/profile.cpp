#include "metrics/profile.h"

#include <absl/strings/str_split.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <array>

#include "metrics/query_reply.h"
#include "promql/metricsql_subset.h"

namespace precis::metrics {
namespace {

// Each external label doubles the queries of a read.
constexpr std::size_t kExternalLabelLimit = 8;

// Feature flags that leave a query of float samples as it is, or whose effect the probes see.
constexpr auto kHarmlessFeatures = std::to_array<std::string_view>({
    "auto-gomaxprocs",
    "auto-gomemlimit",
    "auto-reload-config",
    "concurrent-rule-eval",
    "created-timestamp-zero-ingestion",
    "delayed-compaction",
    "exemplar-storage",
    "expand-external-labels",
    "extra-scrape-metrics",
    "memory-snapshot-on-shutdown",
    "metadata-wal-records",
    "native-histograms",
    "new-service-discovery-manager",
    "no-default-scrape-port",
    "old-ui",
    "ooo-native-histograms",
    "otlp-deltatocumulative",
    "otlp-native-delta-ingestion",
    "otlp-write-receiver",
    "promql-at-modifier",
    "promql-binop-fill-modifiers",
    "promql-duration-expr",
    "promql-experimental-functions",
    "promql-extended-range-selectors",
    "promql-negative-offset",
    "promql-per-step-stats",
    "remote-write-receiver",
    "use-uncached-io",
    "utf8-names",
});

[[noreturn]] void unrecognised(const std::string& cause) {
  fail(ErrorCode::Unsupported, "the upstream is not recognised: " + cause);
}

Millis duration_flag(const std::string& flags, const std::string& name) {
  const std::optional<Millis> span = parse_duration(text_at(flags, ("/data/" + name).c_str()).value_or(""));
  if (!span || *span == 0) unrecognised("it has no flag " + name);
  return *span;
}

// Some versions print the window as a bare number of milliseconds.
Millis out_of_order_window(YAML::Node tsdb) {
  for (const char* key : {"out_of_order_time_window", "outofordertimewindow"}) {
    const auto text = tsdb[key].as<std::string>("");
    if (text.empty()) continue;
    const std::optional<Millis> span = parse_duration(text);
    return span ? *span : tsdb[key].as<Millis>();
  }
  return 0;
}

ServerConfig read_config(const Upstream& upstream, const Cancellation& cancellation) {
  const std::optional<std::string> text =
      text_at(upstream.get("/api/v1/status/config", cancellation).body.start, "/data/yaml");
  if (!text) unrecognised("it does not show its configuration");
  try {
    YAML::Node file = YAML::Load(*text);
    if (file["remote_read"].size() != 0) {
      fail(ErrorCode::Unsupported, "the upstream has remote_read sources, whose changes and failures it does not show");
    }
    ServerConfig config;
    for (const auto& label : file["global"]["external_labels"]) {
      if (!label.second.Scalar().empty()) config.external_labels[label.first.Scalar()] = label.second.Scalar();
    }
    if (config.external_labels.size() > kExternalLabelLimit) {
      fail(ErrorCode::Unsupported, "the upstream has more than 8 external labels");
    }
    config.out_of_order_window = out_of_order_window(file["storage"]["tsdb"]);
    return config;
  } catch (const YAML::Exception&) {
    unrecognised("its configuration is not Prometheus's");
  }
}

}  // namespace

bool config_has_changed(const Upstream& upstream, const ServerConfig& config, const Cancellation& cancellation) {
  return !config.exports && read_config(upstream, cancellation) != config;
}

Profile learn_any_server(const Upstream& upstream, const std::optional<VictoriaFlags>& flags,
                         const Cancellation& cancellation) {
  // Enough steps, off the minute, for any server that aligns ranges to do so. VictoriaMetrics drops a NaN.
  const Time start = (floor_div(wall_time(), kMinute) * kMinute) - (2 * kHour) + (7 * kSecond);
  const QueryRequest probe{.query = "vector(NaN)", .times = {start, start + kHour, kMinute}};
  const bool is_victoria = parse_query_reply(upstream.query(probe, cancellation).body.start).series.empty();
  if (!is_victoria) {
    Result<Profile> prometheus = attempt([&] { return learn_prometheus(upstream, cancellation); });
    if (prometheus || prometheus.error().code != ErrorCode::Unsupported) return value_or_fail(std::move(prometheus));
  }

  const http::Response response = upstream.query({.query = "vector(time())", .times = probe.times}, cancellation);
  const QueryReply clock = parse_query_reply(response.body.start);
  const Time first = clock.series.size() == 1 && !clock.series[0].points.empty() ? clock.series[0].points[0].time : 0;
  if (first != start && first != floor_div(start, kMinute) * kMinute) unrecognised("it moves the steps of a range");
  Profile profile{.cors_headers = cors_headers_of(response),
                  .evaluator = is_victoria ? promql::Evaluator::VictoriaMetrics : promql::Evaluator::OtherPromQL,
                  .aligns_ranges = first != start};
  if (!is_victoria) return profile;
  profile.dialect = promql::metricsql::dialect();
  profile.config.exports = true;
  profile.victoria = flags.value_or(VictoriaFlags{});
  profile.append_window = profile.victoria->cache_offset;
  return profile;
}

Profile learn_prometheus(const Upstream& upstream, const Cancellation& cancellation) {
  const auto ask = [&](const std::string& query, promql::ProbeKind kind) {
    return upstream.ask(query, kind, cancellation);
  };
  Profile profile;  // GCC 15 frees the default dialect twice if a later initializer throws.
  profile.config = read_config(upstream, cancellation);
  const http::Response reply = upstream.get("/api/v1/status/flags", cancellation);
  profile.cors_headers = cors_headers_of(reply);
  const std::string& flags = reply.body.start;
  profile.append_window = duration_flag(flags, "storage.tsdb.min-block-duration") / 2;
  profile.dialect = promql::probe_dialect(ask);
  profile.dialect.lookback = duration_flag(flags, "query.lookback-delta");
  const std::string features = text_at(flags, "/data/enable-feature").value_or("");
  for (const std::string_view feature : absl::StrSplit(features, absl::ByAnyChar(", []"), absl::SkipEmpty())) {
    if (std::ranges::contains(kHarmlessFeatures, feature)) continue;
    fail(ErrorCode::Unsupported, "the upstream's feature " + std::string(feature) + " may change what queries mean");
  }
  return profile;
}

}  // namespace precis::metrics
