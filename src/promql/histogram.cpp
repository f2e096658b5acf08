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

}  // namespace

Matrix histogram_quantile(ConstRow ranks, const Matrix& buckets, const Dialect& dialect,
                          const OnForcedMonotonic& on_forced) {
  std::map<Labels, std::multimap<double, std::size_t>> rows_by_histogram;
  for (std::size_t index = 0; index < buckets.rows(); ++index) {
    if (const auto bound = parse_bound(buckets.labels[index].get("le"))) {
      rows_by_histogram[buckets.labels[index].with("le", "")].emplace(*bound, index);
    } else if (dialect.warns_of_bad_arguments && !buckets.is_empty_row(index)) {
      fail(ErrorCode::Unsupported, "the upstream warns of a bucket with no bound");
    }
  }
  std::vector<Labels> labels;
  std::vector<std::vector<std::pair<double, std::size_t>>> histograms;
  for (const auto& [histogram, rows] : rows_by_histogram) {
    labels.push_back(histogram);
    histograms.emplace_back(rows.begin(), rows.end());
  }
  for (std::size_t step = 0; step < ranks.size(); ++step) {
    if (ranks[step].slack != 0) undecided("a quantile's rank");
    if (!is_valid_rank(ranks.values[step])) quantile_out_of_range(ranks.values[step], dialect);
  }

  Matrix result(std::move(labels), buckets.steps(), Slack::Possible);
  std::mutex noting;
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
      if (present.empty()) continue;
      const double rank = ranks.values[step];
      bool forced = false;
      result.row(index).set(step, is_valid_rank(rank) ? bucket_quantile(rank, present, dialect, forced)
                                                      : Value{quantile_out_of_range(rank, dialect)});
      if (forced) {
        const std::scoped_lock lock(noting);
        on_forced(result.labels[index].get(kMetricName), step);
      }
    }
  });
  result.settle_slack();
  return drop_names(std::move(result));
}

}  // namespace precis::promql
