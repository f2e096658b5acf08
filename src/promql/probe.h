#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "promql/dialect.h"
#include "promql/labels.h"

namespace precis::promql {

// What a server said to a query that needs no data.
struct ProbeReply {
  std::vector<std::pair<Labels, double>> series{};
  std::vector<std::string> warnings{};
  std::vector<std::string> infos{};
};

inline constexpr Time kProbeTime = 6000 * kSecond;

enum class ProbeKind : std::uint8_t { AtProbeTime, RangeFromProbeTime, WithLimitOfOne, WithBadLookback };

// Nothing if the server refuses the query as malformed.
using Ask = std::function<std::optional<ProbeReply>(const std::string& query, ProbeKind kind)>;

// Learns a server's dialect from its answers, since its version number cannot be trusted. Each field is set to the
// value with which precis's own engine answers as the server does. Fails if no value does.
// The lookback shows in no query without data, and is left at its default.
Dialect probe_dialect(const Ask& ask);

}  // namespace precis::promql
