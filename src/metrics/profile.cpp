#include "metrics/profile.h"

#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <array>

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
    "promql-duration-expr",
    "promql-experimental-functions",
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

}  // namespace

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

Profile learn_profile(const Upstream& upstream, const Cancellation& cancellation) {
  const auto ask = [&](const std::string& query, promql::ProbeKind kind) {
    return upstream.ask(query, kind, cancellation);
  };
  Profile profile{.dialect = promql::probe_dialect(ask), .config = read_config(upstream, cancellation)};
  const http::Response reply = upstream.get("/api/v1/status/flags", cancellation);
  for (const auto& [name, value] : reply.headers) {
    if (absl::StartsWithIgnoreCase(name, "Access-Control-")) profile.cors_headers.add(name, value);
  }
  const std::string& flags = reply.body.start;
  profile.dialect.lookback = duration_flag(flags, "query.lookback-delta");
  profile.append_window = duration_flag(flags, "storage.tsdb.min-block-duration") / 2;
  const std::string features = text_at(flags, "/data/enable-feature").value_or("");
  for (const std::string_view feature : absl::StrSplit(features, absl::ByAnyChar(", []"), absl::SkipEmpty())) {
    if (std::ranges::contains(kHarmlessFeatures, feature)) continue;
    fail(ErrorCode::Unsupported, "the upstream's feature " + std::string(feature) + " may change what queries mean");
  }
  return profile;
}

}  // namespace precis::metrics
