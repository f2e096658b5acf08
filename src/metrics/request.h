#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "http/body_writer.h"
#include "promql/grid.h"
#include "summary/accuracy.h"

namespace precis::metrics {

// When a query is evaluated: at `end` alone, or with a step, at each one from `start` up to `end`.
struct Times {
  Time start = 0;
  Time end = 0;
  Millis step = 0;

  bool is_range() const { return step != 0; }
  promql::Grid grid() const {
    if (!is_range()) return {.start = end};
    return {start, step, static_cast<std::size_t>((end - start) / step) + 1};
  }
};

struct QueryRequest {
  std::string query;
  Times times{};
  bool strict = false;    // Ignore the price.
  bool is_alert = false;  // Allow no staleness.
  http::Encoding encoding = http::Encoding::Identity;
  // From its comment. Unset leaves it to the workload.
  std::optional<summary::AccuracyTarget> accuracy{};
};

// How many panes or steps an answer found ready, and how many it had to make.
struct Pieces {
  std::int64_t reused = 0;
  std::int64_t built = 0;
};

struct Answer {
  std::string body;
  Pieces pieces;
  http::Headers headers;                        // Those that the upstream would have added.
  std::optional<summary::Guarantee> guarantee;  // Unset if it is exact.
};

}  // namespace precis::metrics
