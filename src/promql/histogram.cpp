#include "promql/histogram.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <mutex>
#include <optional>

#include "base/parallel.h"
#include "promql/aggregate.h"
#include "promql/arithmetic.h"

namespace precis::promql {
namespace {

// Counts that differ by less than this share are taken for equal, from Prometheus 2.49.
constexpr double kLevelling = 1e-12;

struct Bucket {
  double bound;
  Value count;
};

std::optional<double> parse_bound(std::string_view text) {
  const std::string_view digits = text.substr(text.starts_with('+') ? 1 : 0);
  double bound = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), bound);
  if (error == std::errc{} && end == digits.end() && !std::isnan(bound) && !text.starts_with("+-")) return bound;
  // Go also reads NaN and hexadecimal.
  const std::string lower = absl::AsciiStrToLower(text);
  if (lower == "nan" || lower.contains("0x")) fail(ErrorCode::Unsupported, "a bucket's bound is spelled unusually");
  return std::nullopt;
}

// Says whether a count had to be raised by more than rounding explains.
bool make_monotonic(std::span<Bucket> buckets, const Dialect& dialect) {
  bool forced = false;
  for (std::size_t index = 1; index < buckets.size(); ++index) {
    const Value below = buckets[index - 1].count;
    Value& count = buckets[index].count;
    const double size = std::abs(below.value) + std::abs(count.value);
    const bool level = dialect.levels_close_buckets && std::abs(count.value - below.value) / size < kLevelling;
    if (!level && count.value >= below.value) continue;
    forced = forced || !level;
    count = {below.value, std::max(below.slack, count.slack)};
  }
  return forced;
}

double interpolate(std::span<const Bucket> buckets, double wanted) {
  const auto finite = buckets.first(buckets.size() - 1);
  const auto bucket = std::ranges::find_if(finite, [&](const Bucket& one) { return one.count.value >= wanted; });
  if (bucket == finite.end()) return finite.back().bound;
  if (bucket == finite.begin() && bucket->bound <= 0) return bucket->bound;
  const Bucket below = bucket == finite.begin() ? Bucket{0, {0}} : *std::prev(bucket);
  const double share = (wanted - below.count.value) / (bucket->count.value - below.count.value);
  return below.bound + ((bucket->bound - below.bound) * share);
}

// `buckets` ascend by bound, with no bound twice.
Value bucket_quantile(double rank, std::span<Bucket> buckets, const Dialect& dialect, bool& forced) {
  if (buckets.size() < 2 || buckets.back().bound != kInfinity) return {kNaN};
  double slack = 0;
  for (const Bucket& bucket : buckets) {
    if (!std::isfinite(bucket.count.value)) fail(ErrorCode::Unsupported, "a bucket's count is not a finite number");
    slack = std::max(slack, bucket.count.slack);
  }
  const bool raised = make_monotonic(buckets, dialect);
  const double total = buckets.back().count.value;
  if (total == 0) return {kNaN, slack == 0 ? 0 : kInfinity};
  forced = raised;
  // Moving every count by its slack moves the result no further than moving the wanted count by twice that.
  // Across a run of equal counts the result jumps, and the slack shows it.
  return through([&](double wanted) { return interpolate(buckets, wanted); }, {rank * total, 2 * slack});
}

// How many observations lie below a value.
double count_below(double value, std::span<const Bucket> buckets, FractionMethod method) {
  const double total = buckets.back().count.value;
  const bool from_zero = method == FractionMethod::FromZero;
  Bucket below{from_zero && buckets.front().bound > 0 ? 0 : -kInfinity, {0}};
  for (const Bucket& bucket : buckets) {
    if (below.bound >= value) return std::min(below.count.value, total);
    if (bucket.bound > value) {
      if (from_zero && below.bound == -kInfinity) return std::min(bucket.count.value, total);
      const double inside = (bucket.count.value - below.count.value) * (value - below.bound);
      return std::min(below.count.value + (inside / (bucket.bound - below.bound)), total);
    }
    below = bucket;
  }
  return total;
}

Value bucket_fraction(double lower, double upper, std::span<const Bucket> buckets, FractionMethod method) {
  if (buckets.back().bound != kInfinity || std::isnan(lower) || std::isnan(upper)) return {kNaN};
  const Value total = buckets.back().count;
  if (total.value == 0) return {kNaN, total.slack == 0 ? 0 : kInfinity};
  if (lower >= upper) return {0};
  double slack = 0;
  for (const Bucket& bucket : buckets) slack = std::max(slack, bucket.count.slack);
  const double inside = count_below(upper, buckets, method) - count_below(lower, buckets, method);
  return apply(Operator::Divide, {inside, 4 * slack}, total);
}

// Calls `read(labels, step, buckets)` for each histogram and each step at which it has buckets.
template <class Read>
Matrix read_histograms(const Matrix& buckets, const BucketFaults& faults, Read read) {
  std::map<Labels, std::multimap<double, std::size_t>> rows_by_histogram;
  for (std::size_t index = 0; index < buckets.rows(); ++index) {
    if (const auto bound = parse_bound(buckets.labels[index].get("le"))) {
      rows_by_histogram[buckets.labels[index].with("le", "")].emplace(*bound, index);
      continue;
    }
    for (std::size_t step = 0; step < buckets.steps(); ++step) {
      if (buckets.row(index).has(step)) faults.has_no_bound(buckets.labels[index], step);
    }
  }
  std::vector<Labels> labels;
  std::vector<std::vector<std::pair<double, std::size_t>>> histograms;
  for (const auto& [histogram, rows] : rows_by_histogram) {
    labels.push_back(histogram);
    histograms.emplace_back(rows.begin(), rows.end());
  }

  Matrix result(std::move(labels), buckets.steps(), Slack::Possible);
  parallel_for(result.rows(), 80.0 * static_cast<double>(result.steps()), [&](std::size_t index) {
    std::vector<Bucket> present;
    for (std::size_t step = 0; step < result.steps(); ++step) {
      present.clear();
      for (const auto& [bound, row] : histograms[index]) {
        const Value count = buckets.row(row)[step];
        if (count.absent()) continue;
        if (!present.empty() && present.back().bound == bound) {
          present.back().count = apply(Operator::Add, present.back().count, count);
        } else {
          present.push_back({bound, count});
        }
      }
      if (!present.empty()) result.row(index).set(step, read(result.labels[index], step, present));
    }
  });
  result.settle_slack();
  return drop_names(std::move(result));
}

void require_known(ConstRow parameter) {
  if (std::ranges::any_of(parameter.slack, std::identity())) undecided("a histogram function's parameter");
}

}  // namespace

Matrix histogram_quantile(ConstRow ranks, const Matrix& buckets, const Dialect& dialect, const BucketFaults& faults) {
  require_known(ranks);
  std::mutex noting;
  return read_histograms(buckets, faults, [&](const Labels& labels, std::size_t step, std::span<Bucket> present) {
    const double rank = ranks.values[step];
    if (!is_valid_rank(rank)) return Value{quantile_out_of_range(rank)};
    bool forced = false;
    const Value quantile = bucket_quantile(rank, present, dialect, forced);
    if (forced) {
      const std::scoped_lock lock(noting);
      faults.is_not_monotonic(labels, step);
    }
    return quantile;
  });
}

Matrix histogram_fraction(ConstRow lower, ConstRow upper, const Matrix& buckets, const Dialect& dialect,
                          const BucketFaults& faults) {
  if (dialect.fraction == FractionMethod::Unknown) {
    fail(ErrorCode::Unsupported, "this version's histogram_fraction is for native histograms");
  }
  require_known(lower);
  require_known(upper);
  return read_histograms(buckets, faults, [&](const Labels& /*labels*/, std::size_t step, std::span<Bucket> present) {
    return bucket_fraction(lower.values[step], upper.values[step], present, dialect.fraction);
  });
}

}  // namespace precis::promql
