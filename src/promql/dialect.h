#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>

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

// Where histogram_fraction takes the first classic bucket to begin.
enum class FractionMethod : std::uint8_t {
  Unknown,            // Before 3.4 it ignores classic buckets.
  FromMinusInfinity,  // A bound inside that bucket then gives NaN.
  FromZero,           // From 3.8, if the bucket's upper bound is positive.
};

// How a server words one kind of annotation, up to its position. A text is empty if precis cannot word it.
struct NoteStyle {
  enum class Kind : std::uint8_t { Never, Warning, Info };
  static constexpr std::string_view kMetric = "precis_metric";  // Stands for the metric's name.
  static constexpr std::string_view kDetail = "-7.25";          // Stands for the value at fault.

  Kind kind = Kind::Never;
  std::string text{};
  std::string nameless_text{};  // For a series with no name.

  bool operator==(const NoteStyle&) const = default;
};

// What PromQL means to one server. The defaults are those of Prometheus 3.
struct Dialect {
  Millis lookback = 5 * kMinute;
  Millis subquery_step = kMinute;

  bool quoted_names = true;           // From 2.51
  bool quoted_grouping = true;        // The same in by, without, on and ignoring, which came later.
  bool durations_are_numbers = true;  // From 2.54
  bool duration_arithmetic = false;   // Behind a flag from 3.4, and always from 3.14
  bool duration_functions = false;    // step(), range(), min_of() and max_of() in a duration, from 3.14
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
  FractionMethod fraction = FractionMethod::FromMinusInfinity;
  bool makes_utf8_labels = true;           // From 3.0: label_replace, label_join and count_values take any name.
  bool parameters_vary_by_step = true;     // From 2.52 to 3.4, topk and quantile take theirs from the first step.
  bool relabelling_merges_series = false;  // Before 2.51 and from 3.9, if they never meet in time.
  bool negation_merges_series = false;     // From 3.9
  bool counts_filtered_matches = false;    // From 3.9, many-to-one is an error even if a comparison drops all but one.
  bool mad_of_nan_is_nan = false;          // From 3.14

  NoteStyle not_a_counter{};
  bool not_a_counter_needs_a_rate = true;  // Otherwise one sample in a window raises it.
  NoteStyle buckets_forced_monotonic{};
  NoteStyle bad_quantile{};      // From 2.48, as the two above.
  NoteStyle bad_bucket_bound{};  // From 2.48
  NoteStyle sorting_in_range{};  // From 3.12

  bool takes_lookback_delta = true;  // From 2.43
  std::string limit_warning{};       // From 3.2. Empty if the server ignores the parameter `limit`.

  // The server is VictoriaMetrics: queries are MetricsQL, and NaN is no value.
  bool is_metricsql = false;

  Interval window(Time end, Millis range) const { return {end - range + (windows_exclude_start ? 1 : 0), end}; }
  bool operator==(const Dialect&) const = default;
};

// Accepts the syntax of every version, for reading a query before the server is known.
Dialect lenient_dialect();

}  // namespace precis::promql
