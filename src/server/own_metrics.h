#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

#include "metrics/meters.h"
#include "metrics/request.h"
#include "rules/counters.h"

namespace precis::server {

using metrics::Execution;
using metrics::kExecutionNames;

using QueryCounts = std::array<std::atomic<std::uint64_t>, kExecutionNames.size()>;

// The page at /precis/metrics, in Prometheus's text format.
std::string own_metrics(const QueryCounts& queries, const metrics::Meters& meters);
std::string rule_metrics(const rules::Counters& counters);

}  // namespace precis::server
