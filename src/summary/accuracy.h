#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>

#include "base/error.h"

namespace precis::summary {

// What an error is measured in: the value's units, a share of the value, a share of all ranks, or a share of the
// stream's L1 or L2 norm.
enum class AccuracyMetric : std::uint8_t { Absolute, Relative, Rank, L1Share, L2Share };
inline constexpr std::array<std::string_view, 5> kMetricNames{"absolute", "relative", "rank", "l1_share", "l2_share"};

// Whether the failure probability is that of any value of a result being out of bounds, or of each by itself.
enum class AccuracyScope : std::uint8_t { WholeResult, PerValue };
inline constexpr std::array<std::string_view, 2> kScopeNames{"whole_result", "per_value"};

// The error exceeds `max_error` with at most this probability.
struct Guarantee {
  double max_error;
  double failure_probability;
  AccuracyMetric metric;
};

// What a query asks for. The default is exact.
class [[nodiscard]] AccuracyTarget {
 public:
  static AccuracyTarget exact() { return {}; }
  static AccuracyTarget max_error(double bound) { return exact().with(&AccuracyTarget::max_error_, bound); }
  AccuracyTarget failure_probability(double chance) const {
    return with(&AccuracyTarget::failure_probability_, chance);
  }
  AccuracyTarget accuracy_metric(AccuracyMetric metric) const { return with(&AccuracyTarget::metric_, metric); }
  AccuracyTarget accuracy_scope(AccuracyScope scope) const { return with(&AccuracyTarget::scope_, scope); }

  bool is_exact() const { return !max_error_; }
  double error_bound() const { return max_error_.value_or(0); }
  double allowed_failure() const { return failure_probability_; }
  std::optional<AccuracyMetric> metric() const { return metric_; }
  AccuracyScope scope() const { return scope_; }
  // Whether a guarantee in this metric qualifies, as it is or by a sound conversion.
  bool accepts(AccuracyMetric offered) const;
  AccuracyTarget tightened_to(double bound) const { return with(&AccuracyTarget::max_error_, bound); }

  // An error that names the setting that is out of range.
  Result<void> check() const;

  // What each of a result's `values` needs from a sketch whose error is in `offered`. Nothing if no such sketch can
  // meet the target. Values may fail together, so the probability is divided among them.
  std::optional<Guarantee> needs(AccuracyMetric offered, std::optional<double> values) const;

  bool operator==(const AccuracyTarget&) const = default;

  auto fields(this auto& self) {
    return std::tie(self.max_error_, self.failure_probability_, self.metric_, self.scope_);
  }

 private:
  AccuracyTarget with(auto field, auto value) const {
    AccuracyTarget changed = *this;
    changed.*field = value;
    return changed;
  }

  std::optional<double> max_error_;
  double failure_probability_ = 0.01;
  std::optional<AccuracyMetric> metric_;  // Unset accepts a guarantee in any metric.
  AccuracyScope scope_ = AccuracyScope::WholeResult;
};

// From "max_error=0.01, accuracy_metric=rank". An error names the key at fault.
Result<AccuracyTarget> parse_accuracy(std::string_view text);
// In that same form.
std::string describe(const Guarantee& guarantee);

}  // namespace precis::summary
