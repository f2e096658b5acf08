#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

#include "metrics/meters.h"

namespace precis::server {

enum class Execution : std::uint8_t { Summary, Raw, Forwarded };
inline constexpr std::array<std::string_view, 3> kExecutionNames{"summary", "raw", "forwarded"};

using QueryCounts = std::array<std::atomic<std::uint64_t>, kExecutionNames.size()>;

// The page at /precis/metrics, in Prometheus's text format.
std::string own_metrics(const QueryCounts& queries, const metrics::Meters& meters);

}  // namespace precis::server
