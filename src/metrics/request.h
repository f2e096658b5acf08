#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "http/body_writer.h"
#include "promql/grid.h"
#include "promql/parser.h"
#include "summary/accuracy.h"

namespace precis::metrics {

// When a query is evaluated: at `end` alone, or with a step, at each one from `start` up to `end`.
struct Times {
  Time start = 0;
  Time end = 0;
  Millis step = 0;
  Millis stamped_later = 0;  // VictoriaMetrics evaluates a recent instant this much before the time that it reports.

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
  Millis lookback = 0;    // Zero for the server's own.
  std::size_t limit = 0;  // The most series to return, or zero.
  http::Form passed{};    // Parameters that only the upstream can follow.
  bool is_check = false;  // precis's own, which allows no staleness and is no sign of demand.
  // For a rule: reads that began then or later will do, so that the rules of one evaluation share them.
  std::optional<Instant> not_before{};
  // Where `not_before` has moved on only for the rule's own writes: a look at the upstream from then on will do.
  std::optional<Instant> look_not_before{};
  Millis every = 0;  // A rule's interval, which spares learning it.

  promql::Setting setting() const;
  std::string path() const { return times.is_range() ? "/api/v1/query_range" : "/api/v1/query"; }
  // What to send to the upstream for the same answer.
  http::Form form() const;
};

// How many panes or steps an answer found ready, and how many it had to make.
struct Pieces {
  std::int64_t reused = 0;
  std::int64_t built = 0;
};

enum class Execution : std::uint8_t { Summary, Raw, Delegated, Forwarded };
inline constexpr std::array<std::string_view, 4> kExecutionNames{"summary", "raw", "delegated", "forwarded"};

struct Answer {
  std::string body;
  Pieces pieces;
  http::Headers headers;                        // Those that the upstream would have added.
  std::optional<summary::Guarantee> guarantee;  // Unset if it is exact.
  bool is_delegated = false;                    // The upstream computed the pieces.

  Execution execution() const {
    if (pieces.reused > 0) return Execution::Summary;
    return is_delegated ? Execution::Delegated : Execution::Raw;
  }
};

}  // namespace precis::metrics
