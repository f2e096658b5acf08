#pragma once

#include <cstdint>
#include <string_view>

#include "base/error.h"
#include "base/time.h"

namespace precis::promql {

// Whose engine computes the steps.
enum class Evaluator : std::uint8_t { Prometheus, OtherPromQL, VictoriaMetrics };

// Succeeds for a range query whose steps can be asked for in pieces and joined: each is the same in whatever range.
// Returns how far past its own time a step may read. It knows functions that the engine lacks, and leaves it to the
// upstream to refuse a query that is invalid.
Result<Millis> stitchable_lead(std::string_view query, Millis step, Evaluator evaluator);

}  // namespace precis::promql
