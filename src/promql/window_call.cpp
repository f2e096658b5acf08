#include "promql/window_call.h"

#include "promql/aggregate.h"
#include "promql/mean.h"

namespace precis::promql {
namespace {

using Id = FunctionId;

double real(std::size_t count) { return static_cast<double>(count); }

}  // namespace

Value read_out(const WindowCall& call, std::size_t /*step*/, const summary::Sum& sum) {
  switch (call.function->id) {
    case Id::SumOverTime: return {sum.total().value(), sum.compensated_slack()};
    case Id::AvgOverTime: return mean_in_any_order(sum, call.dialect->mean);
    case Id::CountOverTime: return {real(sum.count())};
    default: return {1};
  }
}

Value read_out(const WindowCall& call, std::size_t /*step*/, const summary::Extremes& extremes) {
  return {call.function->id == Id::MinOverTime ? extremes.least() : extremes.greatest()};
}

Value read_out(const WindowCall& call, std::size_t step, const summary::Moments& moments) {
  const Id function = call.function->id;
  const bool regression = function == Id::Deriv || function == Id::PredictLinear;
  if (regression && moments.count() < 2) return {};
  const summary::Extremes& range = moments.range();
  const double largest = std::max(std::abs(range.least()), std::abs(range.greatest()));
  // Infinite and NaN input gives NaN in any order, but an overflow may not.
  if (!std::isfinite(moments.variance())) return {kNaN, std::isfinite(largest) && largest > 1e140 ? kInfinity : 0};
  if (range.least() == range.greatest()) return {function == Id::PredictLinear ? range.least() : 0};

  const double shift = 8 * kUlp * largest;
  if (!regression) {
    const double variance = moments.variance();
    const Value found = rounded({variance, shift * ((2 * std::sqrt(variance)) + shift)}, real(moments.count()));
    return function == Id::StdvarOverTime ? found : through([](double value) { return std::sqrt(value); }, found);
  }
  // The upstream's sums are not centred, so it loses more the further the samples lie from its origin of time.
  const double since = moments.mean_time_since(call.windows.grid.at(step));
  const double reach =
      std::abs(function == Id::Deriv ? moments.mean_time_since_first() : since) + std::sqrt(moments.time_variance());
  const Value slope = rounded({moments.slope(), shift * reach / moments.time_variance()},
                              real(moments.count()) + (8 * reach * reach / moments.time_variance()));
  if (function == Id::Deriv) return slope;
  const double ahead = call.parameters[0][step];
  return rounded(
      {moments.mean() + (slope.value * (ahead - since)), shift + (slope.slack * (std::abs(ahead) + std::abs(since)))},
      4);
}

Value read_out(const WindowCall& call, std::size_t step, const summary::Counter& counter) {
  const Id function = call.function->id;
  if (function == Id::Resets) return {real(counter.resets())};
  if (function == Id::Changes) return {real(counter.changes())};
  if (function == Id::FirstOverTime) return {counter.first().value};
  if (counter.count() < 2) return {};

  const double difference = counter.last().value - counter.first().value;
  Value change{difference};
  if (function != Id::Delta && counter.resets() > 0) {
    change.value += counter.lost();
    // The upstream adds the resets to the difference one by one.
    const double size = std::abs(difference) + std::abs(counter.lost());
    const bool whole = counter.lost_is_whole() && difference == std::trunc(difference) && size < 0x1p53;
    if (counter.resets() > 1 && !whole && std::isfinite(size)) change.slack = kUlp * real(counter.resets()) * size;
  }
  const Value result = through(
      [&](double total) {
        return extrapolate(call, call.windows.at(step), counter.first(), counter.last().time, counter.count(), total);
      },
      change);
  return rounded(result, change.slack == 0 ? 0 : 4);
}

Value read_out(const WindowCall& call, std::size_t /*step*/, const summary::Latest& latest) {
  const Samples newest = latest.samples();
  if (call.function->id == Id::LastOverTime) return {newest.back().value};
  if (newest.size() < 2) return {};
  const double difference = newest[1].value - newest[0].value;
  if (call.function->id == Id::Idelta) return {difference};
  return {(newest[1].value < newest[0].value ? newest[1].value : difference) /
          seconds(newest[1].time - newest[0].time)};
}

Value read_out(const WindowCall& call, std::size_t step, const summary::SortedValues& values) {
  const double rank = call.parameters[0][step];
  return {is_valid_rank(rank) ? values.quantile(rank) : quantile_out_of_range(rank)};
}

}  // namespace precis::promql
