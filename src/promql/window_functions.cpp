#include "promql/window_functions.h"

#include <algorithm>
#include <ranges>

#include "promql/aggregate.h"
#include "promql/mean.h"
#include "summary/sliding.h"
#include "summary/sliding_quantile.h"

namespace precis::promql {
namespace {

using Id = FunctionId;

// A window slides, and is no longer read anew, once it overlaps this many of its successors.
constexpr Millis kOverlapWorthSliding = 8;

// The samples of one window, by index.
struct Extent {
  std::size_t begin = 0;
  std::size_t end = 0;

  std::size_t size() const { return end - begin; }
  Samples of(Samples samples) const { return samples.subspan(begin, size()); }
};

// Calls `visit(step, extent)` for each window that has a sample.
template <class Visit>
void for_each_window(const WindowCall& call, Samples samples, Visit visit) {
  constexpr std::size_t kSamplesBetweenChecks = 1 << 22;
  thread_local std::size_t unchecked = 0;
  const Windows& windows = call.windows;
  std::size_t visited = unchecked;
  Extent extent;
  for (std::size_t step = 0; step < windows.grid.count; ++step) {
    const Interval window = windows.at(step);
    while (extent.end < samples.size() && samples[extent.end].time <= window.to) ++extent.end;
    while (extent.begin < extent.end && samples[extent.begin].time < window.from) ++extent.begin;
    if (extent.size() != 0) visit(step, extent);
    visited += extent.size() + 1;
    if (visited > kSamplesBetweenChecks) [[unlikely]] {
      visited = unchecked = 0;
      call.cancellation->check();
    }
  }
  unchecked = visited;
}

bool overlaps_much(const WindowCall& call) {
  return call.windows.grid.count > 2 && call.range > kOverlapWorthSliding * call.windows.advance;
}

// The resets are found once, so a step costs only those in its window.
void evaluate_rates(const WindowCall& call, Samples samples, Row out) {
  thread_local std::vector<std::size_t> resets;
  resets.clear();
  for (std::size_t index = 1; call.function->id != Id::Delta && index < samples.size(); ++index) {
    if (samples[index].value < samples[index - 1].value) [[unlikely]] {
      resets.push_back(index);
    }
  }
  std::span<const std::size_t> ahead = resets;
  for_each_window(call, samples, [&](std::size_t step, Extent extent) {
    if (extent.size() < 2) return;
    const Sample first = samples[extent.begin];
    const Sample last = samples[extent.end - 1];
    double change = last.value - first.value;
    while (!ahead.empty() && ahead.front() <= extent.begin) ahead = ahead.subspan(1);
    for (auto reset = ahead.begin(); reset != ahead.end() && *reset < extent.end; ++reset) {
      change += samples[*reset - 1].value;
    }
    out.values[step] = extrapolate(call, call.windows.at(step), first, last.time, extent.size(), change);
  });
}

// Cuts the samples where windows begin and end, and slides over summaries of the pieces.
template <class State>
void slide(const WindowCall& call, Samples samples, Row out) {
  std::vector<std::pair<std::size_t, Extent>> windows;
  for_each_window(call, samples, [&](std::size_t step, Extent extent) { windows.emplace_back(step, extent); });
  summary::Sliding<State> queue;
  std::vector<std::size_t> piece_begins;
  std::size_t popped = 0;
  std::size_t pushed_to = 0;
  auto upcoming = windows.begin();
  for (const auto& [step, extent] : windows) {
    for (pushed_to = std::max(pushed_to, extent.begin); pushed_to < extent.end;) {
      while (upcoming != windows.end() && upcoming->second.begin <= pushed_to) ++upcoming;
      const Extent piece{pushed_to,
                         upcoming == windows.end() ? extent.end : std::min(extent.end, upcoming->second.begin)};
      State state;
      state.add(piece.of(samples));
      queue.push(std::move(state));
      piece_begins.push_back(piece.begin);
      pushed_to = piece.end;
    }
    for (; piece_begins[popped] < extent.begin; ++popped) queue.pop();
    out.set(step, read_out(call, step, queue.total()));
  }
}

template <class State>
void summarize_each(const WindowCall& call, Samples samples, Row out) {
  for_each_window(call, samples, [&](std::size_t step, Extent extent) {
    State state;
    state.add(extent.of(samples));
    out.set(step, read_out(call, step, state));
  });
}

template <class Transform>
double quantile_of(double rank, Samples window, Transform transform) {
  thread_local std::vector<std::uint64_t> keys;
  keys.clear();
  for (const Sample& sample : window) keys.push_back(summary::sort_key(transform(sample.value)));
  return summary::quantile_of_keys(rank, keys);
}

void evaluate_quantiles(const WindowCall& call, Samples samples, Row out) {
  // Ranking a stretch of a few windows keeps the bitmap dense, whatever the length of the range.
  constexpr std::size_t kWindowsInStretch = 16;
  thread_local summary::SlidingQuantile sliding;
  const bool slides = call.windows.grid.count > 2 && call.range > call.windows.advance;
  Extent stretch;
  for_each_window(call, samples, [&](std::size_t step, Extent extent) {
    const double rank = call.parameters[0][step];
    if (!is_valid_rank(rank)) {
      out.values[step] = quantile_out_of_range(rank);
    } else if (slides) {
      if (extent.end > stretch.end) {
        stretch = {extent.begin, std::min(samples.size(), extent.begin + (kWindowsInStretch * extent.size()) + 256)};
        sliding.reset(stretch.of(samples));
      }
      out.values[step] = sliding.quantile(rank, extent.begin - stretch.begin, extent.end - stretch.begin);
    } else {
      out.values[step] = quantile_of(rank, extent.of(samples), std::identity());
    }
  });
}

double sum_of(Samples window) {
  summary::Compensated total;
  for (const Sample& sample : window) total.add(sample.value);
  return total.value();
}

double variance_of(Samples window) {
  summary::Compensated mean;
  summary::Compensated squares;
  double count = 0;
  for (const Sample& sample : window) {
    const double offset = sample.value - mean.value();
    mean.add(offset / ++count);
    squares.add(offset * (sample.value - mean.value()));
  }
  return squares.value() / count;
}

struct Line {
  double slope;
  double intercept;
};

Line fit_line(Samples window, Time origin) {
  const double first = window.front().value;
  if (std::ranges::all_of(window, [&](const Sample& sample) { return sample.value == first; })) {
    return std::isinf(first) ? Line{kNaN, kNaN} : Line{0, first};
  }
  summary::Compensated times;
  summary::Compensated values;
  summary::Compensated products;
  summary::Compensated squares;
  for (const auto& [time, value] : window) {
    const double since = seconds(time - origin);
    times.add(since);
    values.add(value);
    products.add(since * value);
    squares.add(since * since);
  }
  // Versions differ in whether an infinite sum stays so or turns to NaN, but the slope is NaN in both.
  const auto count = static_cast<double>(window.size());
  const double slope = (products.value() - (times.value() * values.value() / count)) /
                       (squares.value() - (times.value() * times.value() / count));
  return {slope, (values.value() / count) - (slope * times.value() / count)};
}

double smooth(Samples window, double level_weight, double trend_weight) {
  if (level_weight <= 0 || level_weight >= 1 || trend_weight <= 0 || trend_weight >= 1) {
    fail(ErrorCode::InvalidArgument, "a smoothing factor is not between 0 and 1");
  }
  if (window.size() < 2) return kAbsent;
  double level = window[0].value;
  double trend = window[1].value - level;
  for (const Sample& sample : window.subspan(1)) {
    const double next = (level_weight * sample.value) + ((1 - level_weight) * (level + trend));
    trend = (trend_weight * (next - level)) + ((1 - trend_weight) * trend);
    level = next;
  }
  return level;
}

// The functions whose last bits depend on the order of additions, in the upstream's order, and those with no summary.
Value evaluate_in_order(const WindowCall& call, std::size_t step, Samples window) {
  switch (call.function->id) {
    case Id::SumOverTime: return {sum_of(window)};
    case Id::AvgOverTime: return mean_in_order(window, call.dialect->mean);
    case Id::StdvarOverTime: return {variance_of(window)};
    case Id::StddevOverTime: return {std::sqrt(variance_of(window))};
    case Id::Deriv: return {window.size() < 2 ? kAbsent : fit_line(window, window.front().time).slope};
    case Id::PredictLinear: {
      if (window.size() < 2) return {};
      const Line line = fit_line(window, call.windows.grid.at(step));
      return {(line.slope * call.parameters[0][step]) + line.intercept};
    }
    case Id::Smoothing: return {smooth(window, call.parameters[0][step], call.parameters[1][step])};
    case Id::MadOverTime: {
      const auto is_nan = [](const Sample& sample) { return std::isnan(sample.value); };
      if (call.dialect->mad_of_nan_is_nan && std::ranges::any_of(window, is_nan)) return {kNaN};
      const double median = quantile_of(0.5, window, std::identity());
      return {quantile_of(0.5, window, [&](double value) { return std::abs(value - median); })};
    }
    case Id::FirstOverTime: return {window.front().value};
    case Id::CountOverTime: return {static_cast<double>(window.size())};
    case Id::PresentOverTime:
    case Id::AbsentOverTime: return {1};
    default: std::unreachable();
  }
}

bool only_counts(const WindowCall& call) {
  return std::holds_alternative<summary::intent::Count>(call.function->intent);
}

bool slides_with_slack(const WindowCall& call, Order order) {
  const auto family = summary::exact_family(call.function->intent);
  return order == Order::Fastest && overlaps_much(call) && !only_counts(call) &&
         (family == summary::Family::Sum || family == summary::Family::Moments);
}

}  // namespace

Slack slack_of(const WindowCall& call, Order order) {
  return slides_with_slack(call, order) || call.function->id == Id::AvgOverTime ? Slack::Possible : Slack::None;
}

void evaluate_windows(const WindowCall& call, Order order, Samples samples, Row out) {
  const auto with_exact = [&]<class State>(std::type_identity<State>) {
    overlaps_much(call) ? slide<State>(call, samples, out) : summarize_each<State>(call, samples, out);
  };
  switch (call.function->id) {
    case Id::Rate:
    case Id::Increase:
    case Id::Delta: evaluate_rates(call, samples, out); return;
    case Id::Irate:
    case Id::Idelta:
    case Id::LastOverTime: summarize_each<summary::Latest>(call, samples, out); return;
    case Id::Resets:
    case Id::Changes: with_exact(std::type_identity<summary::Counter>{}); return;
    case Id::MinOverTime:
    case Id::MaxOverTime: with_exact(std::type_identity<summary::Extremes>{}); return;
    case Id::QuantileOverTime: evaluate_quantiles(call, samples, out); return;
    default: break;
  }
  if (!slides_with_slack(call, order)) {
    for_each_window(call, samples, [&](std::size_t step, Extent extent) {
      out.set(step, evaluate_in_order(call, step, extent.of(samples)));
    });
  } else if (summary::exact_family(call.function->intent) == summary::Family::Sum) {
    slide<summary::Sum>(call, samples, out);
  } else {
    slide<summary::Moments>(call, samples, out);
  }
}

void evaluate_windows(const WindowCall& call, Order order, Samples samples, std::span<const double> slack, Row out) {
  evaluate_windows(call, order, samples, out);
  if (only_counts(call) || std::ranges::none_of(slack, std::identity())) return;

  // Moving all samples up shows how a sum or a quantile responds. Moving them up and down in turn shows the same for
  // differences, and uncovers any reset or change that last bits decide.
  std::vector<double> spread(out.size());
  std::vector<Sample> moved(samples.begin(), samples.end());
  for (const auto [even, odd] : {std::array{1, 1}, std::array{1, -1}, std::array{-1, 1}}) {
    for (std::size_t index = 0; index < moved.size(); ++index) {
      moved[index].value = samples[index].value + (slack[index] * (index % 2 == 0 ? even : odd));
    }
    Matrix trial({Labels()}, out.size(), Slack::Possible);
    evaluate_windows(call, order, moved, trial.row(0));
    for (std::size_t step = 0; step < out.size(); ++step) {
      spread[step] = std::max(spread[step], distance(out.values[step], trial.row(0).values[step]));
    }
  }
  // The ends of a window may move together in all three trials, so the largest slack in it is added.
  const bool counts_events = std::holds_alternative<summary::intent::Changes>(call.function->intent);
  const bool per_second = call.function->id == Id::Rate || call.function->id == Id::Deriv;
  for_each_window(call, samples, [&](std::size_t step, Extent extent) {
    if (!out.has(step)) return;
    const double largest = std::ranges::max(slack.subspan(extent.begin, extent.size()));
    const double sampled = seconds(samples[extent.end - 1].time - samples[extent.begin].time);
    out.slack[step] += spread[step] + (counts_events ? 0 : 4 * largest / (per_second ? sampled : 1));
  });
}

}  // namespace precis::promql
