#include "summary/accuracy.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

namespace precis::summary {
namespace {

AccuracyTarget with_setting(const AccuracyTarget& target, std::string_view key, std::string_view value) {
  const auto number = [&] {
    double read = 0;
    if (!absl::SimpleAtod(value, &read))
      fail(ErrorCode::InvalidArgument, fmt::format("'{}' must be a number, not '{}'", key, value));
    return read;
  };
  const auto place_among = [&](const auto& names) {
    const auto* found = std::ranges::find(names, value);
    if (found != names.end()) return found - names.begin();
    fail(ErrorCode::InvalidArgument,
         fmt::format("'{}' must be one of {}, not '{}'", key, fmt::join(names, ", "), value));
  };
  if (key == "max_error") return target.tightened_to(number());
  if (key == "failure_probability") return target.failure_probability(number());
  if (key == "accuracy_metric") return target.accuracy_metric(static_cast<AccuracyMetric>(place_among(kMetricNames)));
  if (key == "accuracy_scope") return target.accuracy_scope(static_cast<AccuracyScope>(place_among(kScopeNames)));
  fail(
      ErrorCode::InvalidArgument,
      fmt::format("unknown key '{}'; known are: max_error, failure_probability, accuracy_metric, accuracy_scope", key));
}

}  // namespace

Result<void> AccuracyTarget::check() const {
  const auto outside = [](std::string_view name, double value, double limit) -> Result<void> {
    if (value > 0 && value < limit) return {};
    const std::string_view range = std::isinf(limit) ? "a positive number" : "above 0 and below 1";
    return std::unexpected(
        Error{ErrorCode::InvalidArgument, fmt::format("'{}' must be {}, not {}", name, range, value)});
  };
  if (!max_error_) return {};
  const double error_limit = metric_ == AccuracyMetric::Absolute ? std::numeric_limits<double>::infinity() : 1;
  return outside("max_error", *max_error_, error_limit).and_then([&] {
    return outside("failure_probability", failure_probability_, 1);
  });
}

bool AccuracyTarget::accepts(AccuracyMetric offered) const {
  // The L2 norm is never above the L1 norm. No other conversion holds without knowing the data.
  const bool converts = metric_ == AccuracyMetric::L1Share && offered == AccuracyMetric::L2Share;
  return max_error_ && (metric_.value_or(offered) == offered || converts);
}

std::optional<Guarantee> AccuracyTarget::needs(AccuracyMetric offered, std::optional<double> values) const {
  if (scope_ == AccuracyScope::PerValue) values = 1;
  if (!accepts(offered) || !values) return std::nullopt;
  return Guarantee{error_bound(), failure_probability_ / std::max(*values, 1.0), offered};
}

Result<AccuracyTarget> parse_accuracy(std::string_view text) {
  return attempt([&] {
    AccuracyTarget target;
    std::set<std::string_view> seen;
    for (const std::string_view setting : absl::StrSplit(text, ',', absl::SkipWhitespace())) {
      const std::pair<std::string_view, std::string_view> sides = absl::StrSplit(setting, absl::MaxSplits('=', 1));
      const std::string_view key = absl::StripAsciiWhitespace(sides.first);
      if (!seen.insert(key).second) fail(ErrorCode::InvalidArgument, fmt::format("'{}' is given twice", key));
      target = with_setting(target, key, absl::StripAsciiWhitespace(sides.second));
    }
    if (target.is_exact()) fail(ErrorCode::InvalidArgument, "an accuracy target needs 'max_error'");
    if (const Result<void> valid = target.check(); !valid) throw Failure(valid.error());
    return target;
  });
}

std::string describe(const Guarantee& guarantee) {
  return fmt::format("max_error={}, failure_probability={}, accuracy_metric={}", guarantee.max_error,
                     guarantee.failure_probability, kMetricNames.at(std::to_underlying(guarantee.metric)));
}

}  // namespace precis::summary
