#include "versions.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include "base/error.h"

namespace precis::script {
namespace {

using promql::NoteStyle;
using Version = std::pair<int, int>;

constexpr std::pair<Version, std::string_view> kFunctionsSince[]{
    {{2, 35}, "day_of_year"},
    {{2, 40}, "histogram_count"},
    {{2, 40}, "histogram_sum"},
    {{2, 47}, "histogram_stddev"},
    {{2, 47}, "histogram_stdvar"},
    {{2, 50}, "mad_over_time"},
    {{2, 51}, "histogram_avg"},
    {{3, 0}, "double_exponential_smoothing"},
    {{3, 7}, "first_over_time"},
    {{3, 14}, "start"},
    {{3, 14}, "end"},
    {{3, 14}, "step"},
    {{3, 14}, "range"},
    {{3, 14}, "min_of"},
    {{3, 14}, "max_of"},
};

void add_annotations(promql::Dialect& dialect, Version version) {
  const auto style = [](NoteStyle::Kind kind, std::string_view text, std::string_view before_name) {
    const std::string start = fmt::format("PromQL {}: {}", kind == NoteStyle::Kind::Info ? "info" : "warning", text);
    if (before_name.empty()) return NoteStyle{kind, start, start};
    return NoteStyle{kind, fmt::format("{}{}\"{}\"", start, before_name, NoteStyle::kMetric),
                     fmt::format("{}{}\"\"", start, before_name)};
  };
  dialect.not_a_counter = style(NoteStyle::Kind::Info,
                                "metric might not be a counter, name does not end in _total/_sum/_count/_bucket:", " ");
  dialect.not_a_counter_needs_a_rate = version >= Version{3, 0};
  dialect.bad_quantile = style(NoteStyle::Kind::Warning,
                               fmt::format("quantile value should be between 0 and 1, got {}", NoteStyle::kDetail), "");
  dialect.bad_bucket_bound =
      style(NoteStyle::Kind::Warning,
            fmt::format(R"(bucket label "le" is missing or has a malformed value of "{}")", NoteStyle::kDetail),
            " for metric name ");
  dialect.buckets_forced_monotonic =
      style(NoteStyle::Kind::Info,
            "input to histogram_quantile needed to be fixed for monotonicity (see "
            "https://prometheus.io/docs/prometheus/latest/querying/functions/#histogram_quantile)",
            " for metric name ");
  if (version >= Version{3, 12}) dialect.sorting_in_range.kind = NoteStyle::Kind::Warning;
}

}  // namespace

promql::Dialect dialect_of(std::string_view version_text) {
  Version version;
  const bool is_read = RE2::FullMatch(version_text, R"((\d+)\.(\d+)(?:\.\d+)?)", &version.first, &version.second);
  const auto from = [&](int major, int minor) { return version >= Version{major, minor}; };
  if (!is_read || !from(2, 34) || from(3, 15)) {
    fail(ErrorCode::InvalidArgument,
         fmt::format("'{}' is not a version from 2.34 to {}", version_text, kNewestVersion));
  }
  promql::Dialect dialect{
      .quoted_names = from(2, 51),
      .quoted_grouping = from(2, 55),
      .durations_are_numbers = from(2, 54),
      .duration_arithmetic = from(3, 4),
      .duration_functions = from(3, 14),
      .rounds_milliseconds = from(2, 54) && !from(3, 5),
      .optional_functions = {},
      .windows_exclude_start = from(3, 0),
      .dot_matches_newline = from(3, 0),
      .limits_gap_before_zero = from(2, 51),
      .rate_divides_last = !from(2, 40),
      .levels_close_buckets = from(2, 49),
      .compensated_sum = from(2, 54),
      .lone_infinity_has_no_variance = from(3, 0),
      .makes_utf8_labels = from(3, 0),
      .parameters_vary_by_step = !from(2, 52) || from(3, 5),
      .relabelling_merges_series = !from(2, 51) || from(3, 9),
      .negation_merges_series = from(3, 9),
      .counts_filtered_matches = from(3, 9),
      .mad_of_nan_is_nan = from(3, 14),
  };
  if (!from(3, 5)) dialect.mean = from(2, 55) ? promql::MeanMethod::Quotient : promql::MeanMethod::Running;
  if (!from(3, 4)) dialect.fraction = promql::FractionMethod::Unknown;
  if (from(3, 8)) dialect.fraction = promql::FractionMethod::FromZero;
  if (!from(3, 0)) dialect.optional_functions.emplace("holt_winters");
  for (const auto& [since, name] : kFunctionsSince) {
    if (version >= since) dialect.optional_functions.emplace(name);
  }
  if (from(2, 48)) add_annotations(dialect, version);
  return dialect;
}

}  // namespace precis::script
