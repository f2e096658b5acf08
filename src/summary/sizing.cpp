#include "summary/sizing.h"

#include <fmt/format.h>
#include <boost/math/special_functions/beta.hpp>
#include <boost/math/special_functions/gamma.hpp>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <ranges>

#include "summary/dd_sketch.h"

namespace precis::summary {
namespace {

// A rank's error is a sum of many small, independent, symmetric steps, so its tails lie within a normal's. Its standard
// deviation is fitted: at the worst rank, for shuffled values merged from thousands of panes, it is 0.7 / k.
double kll_failure(double width, double error) {
  constexpr double kDeviationTimesWidth = 0.8;
  return std::erfc(error * width / kDeviationTimesWidth / std::numbers::sqrt2);
}

// For an estimate that is the truth times `centre`, divided by a Gamma variable of this shape.
double gamma_failure(double shape, double centre, double error) {
  return boost::math::gamma_p(shape, centre / (1 + error)) + boost::math::gamma_q(shape, centre / (1 - error));
}

// The divisor of the estimate is a sum with a term for each register. The terms are close to exponential, with 1.08
// times the squared mean for a variance, so the sum is close to a Gamma variable. The rest of 1.15 is a margin.
double hll_failure(double width, double error) { return gamma_failure(width / 1.15, width / 1.15, error); }

// By Markov's inequality for one row, and all rows must fail.
double count_min_failure(Shape shape, double error) { return std::pow(1 / (error * shape.width), shape.rows); }

// By Chebyshev's inequality for one row, and most rows must fail.
double count_sketch_failure(Shape shape, double error) {
  const double row_failure = std::min(1.0, 1 / (error * error * shape.width));
  const double majority = (shape.rows + 1.0) / 2;
  return boost::math::ibeta(majority, majority, row_failure);
}

std::optional<Shape> narrowest(SketchFamily family, std::uint32_t rows, Guarantee needed) {
  const auto [least, greatest] = shape_limits(family);
  const auto widths = std::views::iota(least.width, greatest.width + 1);
  const auto found = std::ranges::partition_point(widths, [&](std::uint32_t width) {
    return failure_probability(family, {width, rows}, needed.max_error) > needed.failure_probability;
  });
  if (found == widths.end()) return std::nullopt;
  return Shape{family == SketchFamily::Hll ? std::bit_ceil(*found) : *found, rows};
}

std::unexpected<Error> rejected(std::string reason) {
  return std::unexpected(Error{ErrorCode::Unsupported, std::move(reason)});
}

}  // namespace

double sketch_bytes(const Sized& sketch, double values) {
  constexpr double kFixedBytes = 128;
  constexpr double kUsualOctaves = 6;
  const double width = sketch.shape.width;
  const std::array words_by_family{3 * width, kUsualOctaves * width, width / 8, width};
  const std::size_t family = std::to_underlying(sketch.family);
  const double words = family < words_by_family.size()
                           ? words_by_family.at(family)
                           : width * (sketch.shape.rows + (sketch.family == SketchFamily::CountMinHeap ? 4 : 0));
  const bool narrow = sketch.family == SketchFamily::DDSketch && values < 65'536;
  return kFixedBytes + std::min(words * (narrow ? 2 : 8), values * 8);
}

AccuracyMetric metric_of(SketchFamily family) {
  switch (family) {
    case SketchFamily::Kll: return AccuracyMetric::Rank;
    case SketchFamily::DDSketch:
    case SketchFamily::Hll:
    case SketchFamily::Kmv: return AccuracyMetric::Relative;
    case SketchFamily::CountMin:
    case SketchFamily::CountMinHeap: return AccuracyMetric::L1Share;
    case SketchFamily::CountSketch: return AccuracyMetric::L2Share;
  }
  std::unreachable();
}

double failure_probability(SketchFamily family, Shape shape, double max_error) {
  const double width = shape.width;
  switch (family) {
    case SketchFamily::Kll: return kll_failure(width, max_error);
    case SketchFamily::DDSketch: return DDSketch::relative_error(shape) <= max_error ? 0 : 1;
    case SketchFamily::Hll: return hll_failure(width, max_error);
    // The k-th smallest of many uniform hashes is a Gamma variable, and that of fewer varies less.
    case SketchFamily::Kmv: return gamma_failure(width, width - 1, max_error);
    case SketchFamily::CountMin: return std::min(1.0, count_min_failure(shape, max_error));
    case SketchFamily::CountMinHeap: return width * max_error >= 1 ? 0 : 1;
    case SketchFamily::CountSketch: return count_sketch_failure(shape, max_error);
  }
  std::unreachable();
}

Result<Shape> size_for(SketchFamily family, const AccuracyTarget& target, std::optional<double> values) {
  if (const Result<void> valid = target.check(); !valid) return std::unexpected(valid.error());
  if (target.is_exact()) return rejected("the target is exact");
  const AccuracyMetric metric = metric_of(family);
  if (!target.accepts(metric)) {
    return rejected(fmt::format("its bound is {}, and the target asks for {}",
                                kMetricNames.at(std::to_underlying(metric)),
                                kMetricNames.at(std::to_underlying(*target.metric()))));
  }
  const std::optional<Guarantee> needed = target.needs(metric, values);
  if (!needed) return rejected("the target is for the whole result, and the number of its values is not known");

  std::optional<Shape> smallest;
  const auto cells = [](Shape shape) { return std::uint64_t{shape.width} * shape.rows; };
  const std::uint32_t row_step = family == SketchFamily::CountSketch ? 2 : 1;
  for (std::uint32_t rows = 1; rows <= shape_limits(family).second.rows; rows += row_step) {
    const std::optional<Shape> shape = narrowest(family, rows, *needed);
    if (shape && (!smallest || cells(*shape) < cells(*smallest))) smallest = shape;
  }
  if (!smallest) return rejected("even its largest size does not meet the target");
  return *smallest;
}

// A row's sum of squares has the squared norm for its mean, and at most twice its square over the width for its
// variance. So Chebyshev's inequality gives the bound of a single key again, with this error in its place.
Result<Shape> size_for_norm(const AccuracyTarget& target, std::optional<double> values) {
  const double error = target.error_bound();
  const bool converts = target.accepts(AccuracyMetric::Relative) || target.accepts(AccuracyMetric::L2Share);
  return size_for(
      SketchFamily::CountSketch,
      converts ? target.accuracy_metric(AccuracyMetric::L2Share).tightened_to(error * (2 - error) / std::numbers::sqrt2)
               : target,
      values);
}

}  // namespace precis::summary
