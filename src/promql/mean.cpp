#include "promql/mean.h"

namespace precis::promql {
namespace {

double quotient(const summary::Compensated& total, std::size_t count, MeanMethod method) {
  const auto size = static_cast<double>(count);
  return method == MeanMethod::SplitQuotient ? (total.plain / size) + (total.correction / size) : total.value() / size;
}

}  // namespace

Value ScaledSum::mended(Value mean, const summary::Sum& sum) const {
  if (std::isfinite(mean.value) || mean.slack == 0) return mean;
  const auto count = static_cast<double>(sum.count());
  const double scaled = total.value() / count * kScale;
  return {scaled, std::isfinite(scaled) ? (count + 4) * kUlp * sum.largest_magnitude() : mean.slack};
}

Value mean_in_any_order(const summary::Sum& sum, MeanMethod method) {
  const double mean = quotient(sum.total(), sum.count(), method);
  if (!std::isfinite(mean)) return {mean, sum.plain_slack()};
  const auto count = static_cast<double>(sum.count());
  if (method == MeanMethod::Running || method == MeanMethod::Unknown) {
    if (sum.constant() && (method == MeanMethod::Running || count == 1))
      return {count == 1 ? sum.range().least() : sum.range().least() + 0.0};  // Which turns -0 into 0.
    return {mean, (count + 4) * kUlp * sum.largest_magnitude()};
  }
  const double slack = sum.compensated_slack() / count;
  const bool same_bits = slack == 0 && (method == MeanMethod::Quotient || sum.plain_slack() == 0 || sum.constant());
  return same_bits ? Value{mean} : rounded({mean, slack + (kUlp * sum.plain_slack() / count)}, 2);
}

Value mean_in_order(Samples samples, MeanMethod method) {
  summary::Compensated total;
  double seen = 0;
  for (const Sample& sample : samples) {
    ++seen;
    total.add(method == MeanMethod::Running ? (sample.value / seen) - (total.plain / seen) : sample.value);
  }
  if (std::isfinite(total.plain) && method != MeanMethod::Unknown) {
    return {method == MeanMethod::Running ? total.value() : quotient(total, samples.size(), method)};
  }
  summary::Sum sum;
  sum.add(samples);
  ScaledSum scaled;
  for (const Sample& sample : samples) scaled.add(sample.value);
  return scaled.mended(mean_in_any_order(sum, method), sum);
}

}  // namespace precis::promql
