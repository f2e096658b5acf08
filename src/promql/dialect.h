#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "base/interval.h"
#include "base/time.h"

namespace precis::promql {

// How avg and avg_over_time reach their last bits.
enum class MeanMethod : std::uint8_t {
  Running,        // Up to 2.54: a mean that each value updates.
  Quotient,       // (sum + correction) / count
  SplitQuotient,  // From 3.5: sum / count + correction / count
  Unknown,
};

// How a server words one kind of annotation: `prefix`, a quoted metric name, and a position.
struct NoteStyle {
  enum class Kind : std::uint8_t { Never, Warning, Info, Unknown };
  Kind kind = Kind::Never;
  std::string prefix{};

  bool operator==(const NoteStyle&) const = default;
};

// What PromQL means to one server. The defaults are those of Prometheus 3.
struct Dialect {
  Millis lookback = 5 * kMinute;
  Millis subquery_step = kMinute;

  bool quoted_names = true;           // From 2.51
  bool quoted_grouping = true;        // The same in by, without, on and ignoring, which came later.
  bool durations_are_numbers = true;  // From 2.54
  bool duration_arithmetic = false;   // Behind a flag from 3.4
  bool rounds_milliseconds = false;   // 2.54 to 3.4 lose a millisecond of some durations.
  std::set<std::string, std::less<>> optional_functions{"day_of_year"};

  bool windows_exclude_start = true;  // From 3.0
  bool dot_matches_newline = true;    // From 3.0
  bool atan2_drops_name = true;
  bool limits_gap_before_zero = true;         // From 2.51: the order of the two limits on a rate's extrapolation.
  bool rate_divides_last = false;             // Before 2.40: the increase is divided by the range, not its factor.
  bool levels_close_buckets = true;           // From 2.49
  bool compensated_sum = true;                // From 2.54
  bool lone_infinity_has_no_variance = true;  // From 3.0 it is NaN, not 0.
  MeanMethod mean = MeanMethod::SplitQuotient;

  NoteStyle not_a_counter{};
  bool not_a_counter_needs_a_rate = true;  // Otherwise one sample in a window raises it.
  NoteStyle buckets_forced_monotonic{};
  bool warns_of_bad_arguments = true;  // From 2.48: a quantile outside [0, 1], or a bucket with no bound.
  bool warns_of_sort_in_range = false;

  Interval window(Time end, Millis range) const { return {end - range + (windows_exclude_start ? 1 : 0), end}; }
  bool operator==(const Dialect&) const = default;
};

// Accepts the syntax of every version, for reading a query before the server is known.
Dialect lenient_dialect();

}  // namespace precis::promql
