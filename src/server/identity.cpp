#include "server/identity.h"

#include <absl/strings/ascii.h>
#include <boost/unordered/unordered_flat_set.hpp>

#include <algorithm>

namespace precis::server {
namespace {

bool is_harmless(std::string_view name) {
  // clang-format off
  static const boost::unordered_flat_set<std::string_view> harmless{
    // How the message is written, and by which program.
    "accept", "accept-encoding", "accept-language", "cache-control", "content-length", "content-type", "date", "dnt",
    "idempotency-key",  "pragma", "priority", "referer", "user-agent", "x-precis-mode",
    // precis's own, which the upstream never sees.
    "x-precis-token",
    // Tracing.
    "b3", "baggage", "traceparent", "tracestate", "uber-trace-id", "x-amzn-trace-id", "x-cloud-trace-context",
    "x-correlation-id", "x-request-id",
    // Which of Grafana's panels or rules is asking.
    "fromalert", "x-cache-skip", "x-dashboard-title", "x-dashboard-uid", "x-grafana-from-expr", "x-panel-id",
    "x-panel-plugin-id", "x-panel-title", "x-query-group-id",
  };
  // clang-format on
  return harmless.contains(name) || name.starts_with("x-rule-") || name.starts_with("x-b3-") ||
         name.starts_with("sec-fetch-") || name.starts_with("sec-ch-");
}

}  // namespace

http::Headers identity_of(const http::Headers& request_headers) {
  std::vector<http::Headers::Field> fields;
  for (const auto& [name, value] : request_headers.end_to_end()) {
    std::string lower = absl::AsciiStrToLower(name);
    if (!is_harmless(lower)) fields.emplace_back(std::move(lower), value);
  }
  std::ranges::stable_sort(fields, {}, &http::Headers::Field::first);
  http::Headers identity;
  for (const auto& [name, value] : fields) identity.add(name, value);
  return identity;
}

}  // namespace precis::server
