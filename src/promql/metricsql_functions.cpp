#include "promql/metricsql_functions.h"

#include <absl/strings/str_split.h>
#include <boost/unordered/unordered_flat_map.hpp>

#include <cstdint>

namespace precis::promql::metricsql {
namespace {

enum class Role : std::uint8_t { Unknown, Rollup, Aggregate, Transform };
enum class Sees : std::uint8_t { OneStep, WholeRange };

struct Traits {
  Role role = Role::Unknown;
  Sees sees = Sees::WholeRange;
};

constexpr std::pair<Traits, std::string_view> kFunctions[]{
    {{Role::Rollup, Sees::OneStep},
     "absent_over_time ascent_over_time avg_over_time changes changes_prometheus count_eq_over_time count_gt_over_time "
     "count_le_over_time count_ne_over_time count_over_time count_values_over_time decreases_over_time default_rollup "
     "delta delta_prometheus deriv deriv_fast descent_over_time distinct_over_time duration_over_time first_over_time "
     "geomean_over_time hoeffding_bound_lower hoeffding_bound_upper holt_winters idelta ideriv increase "
     "increase_prometheus increase_pure increases_over_time integrate irate lag last_over_time lifetime mad_over_time "
     "max_over_time median_over_time min_over_time mode_over_time outlier_iqr_over_time predict_linear "
     "present_over_time quantile_over_time quantiles_over_time range_over_time rate rate_over_sum rate_prometheus "
     "resets rollup scrape_interval share_eq_over_time share_gt_over_time share_le_over_time stale_samples_over_time "
     "stddev_over_time stdvar_over_time sum2_over_time sum_eq_over_time sum_gt_over_time sum_le_over_time "
     "sum_over_time tfirst_over_time timestamp timestamp_with_name tlast_change_over_time tlast_over_time "
     "tmax_over_time tmin_over_time zscore_over_time"},
    // These read the sample after the window if the range holds it, or make the buckets that the range calls for.
    {{Role::Rollup, Sees::WholeRange},
     "aggr_over_time histogram_over_time rollup_candlestick rollup_delta rollup_deriv rollup_increase rollup_rate "
     "rollup_scrape_interval"},
    {{Role::Aggregate, Sees::OneStep},
     "avg count count_values distinct geomean group mad max median min mode quantile quantiles share stddev stdvar sum "
     "sum2 zscore"},
    // Even topk breaks its ties by the order in which the steps before left the series.
    {{Role::Aggregate, Sees::WholeRange},
     "any bottomk bottomk_avg bottomk_last bottomk_max bottomk_median bottomk_min histogram limit_ratio limitk "
     "outliers_iqr outliers_mad outliersk topk topk_avg topk_last topk_max topk_median topk_min"},
    // For histogram_quantile that is so only while the buckets stay the same, which a Recipe checks.
    {{Role::Transform, Sees::OneStep},
     "abs absent acos acosh alias asin asinh atan atanh ceil clamp clamp_max clamp_min cos cosh day_of_month "
     "day_of_week day_of_year days_in_month deg exp floor histogram_quantile hour "
     "label_copy label_del label_graphite_group label_join label_keep label_lowercase label_map label_match "
     "label_mismatch label_move label_replace label_set label_transform label_uppercase label_value labels_equal ln "
     "log10 log2 minute month pi rad round ru sin sinh sqrt step tan tanh time timezone_offset vector year"},
    // Some only seem local: sgn makes 0 of a gap in a series, and scalar counts the series of the whole range.
    {{Role::Transform, Sees::WholeRange},
     "bitmap_and bitmap_or bitmap_xor buckets_limit drop_common_labels drop_empty_series end histogram_avg "
     "histogram_fraction histogram_quantiles histogram_share histogram_stddev histogram_stdvar interpolate "
     "keep_last_value keep_next_value limit_offset "
     "now prometheus_buckets rand rand_exponential rand_normal range_avg range_first range_last "
     "range_linear_regression range_mad range_max range_median range_min range_normalize range_quantile range_stddev "
     "range_stdvar range_sum range_trim_outliers range_trim_spikes range_trim_zscore range_zscore remove_resets "
     "running_avg running_max running_min running_sum scalar sgn smooth_exponential sort sort_by_label "
     "sort_by_label_desc sort_by_label_numeric sort_by_label_numeric_desc sort_desc start ttf union"},
};

Traits traits_of(std::string_view name) {
  static const auto by_name = [] {
    boost::unordered_flat_map<std::string_view, Traits> table;
    for (const auto& [traits, names] : kFunctions) {
      for (const std::string_view one : absl::StrSplit(names, ' ')) table[one] = traits;
    }
    return table;
  }();
  const auto found = by_name.find(name);
  return found == by_name.end() ? Traits{} : found->second;
}

}  // namespace

bool is_aggregate(std::string_view name) { return traits_of(name).role == Role::Aggregate; }
bool is_known(std::string_view name) { return traits_of(name).role != Role::Unknown; }
bool works_step_by_step(std::string_view name) { return traits_of(name).sees == Sees::OneStep; }

}  // namespace precis::promql::metricsql
