#include "metrics/calibration.h"

#include <fmt/format.h>

#include <random>

#include "base/timing.h"
#include "metrics/feed.h"
#include "metrics/reply.h"
#include "promql/parser.h"
#include "summary/dd_sketch.h"
#include "summary/kll.h"

namespace precis::metrics {
namespace {

constexpr Millis kInterval = 15 * kSecond;
constexpr Millis kSpan = 2 * kHour;
constexpr double kSamples = static_cast<double>(kSpan) / kInterval;
constexpr int kSeries = 4000;

class GeneratedSeries final : public promql::Source {
 public:
  GeneratedSeries() {
    std::minstd_rand chance;
    for (int number = 0; number < kSeries; ++number) {
      promql::Labels labels;
      labels.append(promql::kMetricName, "m_total");
      labels.append("instance", fmt::format("10.0.0.{}:8080", number));
      std::vector<Sample> samples;
      for (Time time = kInterval; time <= kSpan; time += kInterval)
        samples.push_back({time, static_cast<double>(chance() % 1000)});
      std::vector<XorChunk> chunks;
      for (const auto part : samples | std::views::chunk(120)) chunks.push_back(XorChunk::encode(part));
      StoredSeries& stored = table_[table_.add(std::move(labels))];
      stored.data.replace(kAllTime, std::move(chunks));
      stored.data.open_tail();
    }
    table_.sort();
  }

  promql::Selection select(const promql::Expr& /*selector*/, Interval span) override {
    promql::Selection selection{{}, static_cast<double>(span.size()) / kInterval};
    for (const Slot slot : table_.order()) selection.labels.push_back(&table_[slot].labels);
    selection.read = [this, span](std::size_t index, std::vector<Sample>& out) {
      table_[table_.order()[index]].data.read(span, out);
    };
    return selection;
  }

  promql::Matrix evaluate(const std::string& query, const promql::Grid& grid) {
    const promql::Expr expr = value_or_fail(promql::parse(query, dialect_));
    return promql::Engine(*this, {.dialect = &dialect_, .request = grid.times(), .is_range = grid.count > 1})
        .compute(expr, grid);
  }

  // For each series.
  double cost_of(const std::string& query, const promql::Grid& grid = {.start = kSpan}) {
    return time_of([&] { evaluate(query, grid); }).cpu / kSeries;
  }

 private:
  promql::Dialect dialect_;
  SeriesTable table_;
};

// For each of the states.
template <class State>
double merging(const State& empty, const std::vector<State>& states) {
  std::vector<State> windows((states.size() / 16) + 1, empty);
  const Timing timing = time_of([&] {
    for (auto [all, parts] : std::views::zip(windows, states | std::views::chunk(16))) {
      all = empty;
      for (const State& state : parts) all.merge(state);
    }
  });
  return cost_each(timing.cpu, static_cast<double>(states.size()));
}

template <summary::Sketch S>
std::vector<S> sketches_of(summary::Shape shape, std::span<const double> values, std::size_t each) {
  std::vector<S> made;
  for (const auto part : values | std::views::chunk(each) | std::views::take(256)) made.emplace_back(shape).add(part);
  return made;
}

void calibrate_summaries(planner::OperationCosts& costs) {
  std::minstd_rand chance;
  std::vector<double> values(1 << 20);
  std::ranges::generate(values, [&] { return std::lognormal_distribution(3.0, 1.0)(chance); });
  std::vector<summary::Sum> sums(100'000);
  for (auto [sum, value] : std::views::zip(sums, values)) sum.add(value);
  costs.merge = merging(summary::Sum(), sums);

  std::vector<Sample> samples;
  for (const double value : values) samples.push_back({0, value});
  const Timing sorting = time_of([&] {
    for (const auto pane : samples | std::views::chunk(256)) summary::SortedValues().add(pane);
  });
  costs.sorted_sample = costs.sample + cost_each(sorting.cpu, static_cast<double>(values.size()));

  const summary::Shape buckets{35};
  costs.bucketed_sample = costs.sample + cost_each(time_of([&] { summary::DDSketch(buckets).add(values); }).cpu,
                                                   static_cast<double>(values.size()));
  costs.sketch_merge = merging(summary::DDSketch(buckets), sketches_of<summary::DDSketch>(buckets, values, 20));
  const auto each_byte = [&]<class S>(std::type_identity<S>, summary::Shape shape) {
    const std::vector<S> full = sketches_of<S>(shape, values, 4096);
    return cost_each(merging(S(shape), full), static_cast<double>(full.front().bytes()));
  };
  costs.merged_count_byte = each_byte(std::type_identity<summary::DDSketch>(), buckets);
  costs.merged_key_byte = each_byte(std::type_identity<summary::Kll>(), {400});
}

// The upstream's share of a request is the time that precis spends waiting.
class UpstreamTimer {
 public:
  UpstreamTimer(const http::Client& client, const std::string& selector)
      : selector_(selector),
        upstream_(client, {}),
        watch_(upstream_, settings_, meters_),
        reader_(upstream_, settings_.memory_limit, meters_) {
    sighting_ = watch_.look(Instant::min(), cancellation_);
    const promql::Expr expr = value_or_fail(promql::parse(selector, sighting_->profile->dialect));
    if (expr.as<promql::Selector>() == nullptr || expr.type != promql::Type::Vector) {
      fail(ErrorCode::InvalidArgument, fmt::format("'{}' is not a selector such as up{{job=\"node\"}}", selector));
    }
    matchers_ = expr.get<promql::Selector>().matchers;
  }

  struct Read {
    double own;
    double upstream;
    double series;
    double samples;
  };

  Read read(Millis newest_span) { return read({ReadQuery{matchers_, {sighting_->newest - newest_span, kLatest}}}); }

  Read read(const std::vector<ReadQuery>& queries) {
    const auto fetch = [&] { return reader_.read(queries, sighting_->profile->config, cancellation_); };
    const Timing timing = time_of(fetch);
    last_read_ = fetch();
    Read found{timing.cpu, std::max(timing.elapsed - timing.cpu, 0.0), static_cast<double>(last_read_.size()), 0};
    for (const ReadSeries& series : last_read_) {
      for (const XorChunk& chunk : series.chunks) found.samples += static_cast<double>(chunk.count());
    }
    return found;
  }

  // Each of the first series of the last read, by itself.
  std::vector<ReadQuery> one_by_one() const {
    std::vector<ReadQuery> queries;
    for (const ReadSeries& series : last_read_ | std::views::take(100)) {
      ReadQuery& query = queries.emplace_back(promql::Matchers(), Interval{sighting_->newest - kHour, kLatest});
      for (const auto [name, value] : series.labels)
        query.matchers.push_back({.name = std::string(name), .value = std::string(value)});
    }
    return queries;
  }

  // `pattern` has a place for the selector. With a step, it is asked over the last hour.
  Timing query(std::string_view pattern, Millis step = 0) {
    const double end = seconds(sighting_->newest);
    http::Form form{{"query", fmt::format(fmt::runtime(pattern), selector_)},
                    {step == 0 ? "time" : "end", fmt::to_string(end)}};
    if (step != 0)
      form.append_range(
          http::Form{{"start", fmt::to_string(end - seconds(kHour))}, {"step", fmt::to_string(seconds(step))}});
    return time_of([&] { upstream_.post(step == 0 ? "/api/v1/query" : "/api/v1/query_range", form, cancellation_); });
  }

  double list_series() {
    const http::Form form{{"match[]", selector_}, {"start", fmt::to_string(seconds(sighting_->newest - kHour))}};
    return time_of([&] { upstream_.post("/api/v1/series", form, cancellation_); }).elapsed;
  }

 private:
  std::string selector_;
  Settings settings_;
  Meters meters_;
  Cancellation cancellation_ = Cancellation().within(std::chrono::minutes(10));
  Upstream upstream_;
  Watch watch_;
  RemoteReader reader_;
  std::shared_ptr<const Sighting> sighting_;
  promql::Matchers matchers_;
  std::vector<ReadSeries> last_read_;
};

}  // namespace

void calibrate_engine(planner::OperationCosts& costs) {
  GeneratedSeries series;
  costs.series = series.cost_of("sum_over_time(m_total[1m])");
  costs.sample = cost_each(series.cost_of("sum_over_time(m_total[2h])") - costs.series, kSamples);

  costs.group =
      cost_each(series.cost_of("sum by (instance) (rate(m_total[1m]))") - series.cost_of("sum(rate(m_total[1m]))"), 1);
  const promql::Grid steps{kHour, kInterval, kHour / kInterval};
  const promql::Grid ends{kHour, kHour - kInterval, 2};
  const std::string panel = "sum(rate(m_total[5m]))";
  costs.step = cost_each(series.cost_of(panel, steps) - series.cost_of(panel, ends), static_cast<double>(steps.count));

  const promql::Grid few{kHour, kMinute, 20};
  const promql::Matrix rates = series.evaluate("rate(m_total[5m])", few);
  const Timing printing = time_of([&] {
    http::BodyWriter body(http::Encoding::Gzip);
    write_matrix(body, rates, few);
    std::move(body).finish();
  });
  costs.printed_point = cost_each(printing.cpu, static_cast<double>(kSeries * few.count));
  calibrate_summaries(costs);
}

void calibrate_upstream(const http::Client& client, const std::string& selector, planner::OperationCosts& costs) {
  UpstreamTimer timer(client, selector);
  const UpstreamTimer::Read nothing = timer.read(-kDay);
  const UpstreamTimer::Read hours = timer.read(6 * kHour);
  const UpstreamTimer::Read hour = timer.read(kHour);
  const UpstreamTimer::Read minutes = timer.read(5 * kMinute);
  if (minutes.series == 0) fail(ErrorCode::Unavailable, fmt::format("'{}' has no recent series", selector));
  if (hours.samples < 2 * hour.samples)
    fail(ErrorCode::Unavailable, fmt::format("'{}' needs at least three hours of samples", selector));
  const std::vector<ReadQuery> stragglers = timer.one_by_one();

  const double series = hour.series;
  costs.read_sample = cost_each(hours.own - hour.own, hours.samples - hour.samples);
  costs.read_series = cost_each(minutes.own - nothing.own, series);
  costs.upstream_read_sample = cost_each(hours.upstream - hour.upstream, hours.samples - hour.samples);
  costs.upstream_read_series =
      cost_each(hour.upstream - nothing.upstream - (costs.upstream_read_sample * hour.samples), series);
  costs.upstream_straggler =
      cost_each(timer.read(stragglers).upstream - nothing.upstream, static_cast<double>(stragglers.size()));

  const Timing empty = timer.query("vector(1)");
  costs.upstream_request = empty.elapsed - std::min(empty.cpu, empty.elapsed / 2);
  costs.upstream_tail_series =
      cost_each(minutes.upstream - nothing.upstream + timer.list_series() - empty.elapsed, series);
  const double brief = timer.query("count(count_over_time({}[5m]))").elapsed;
  const double summed = timer.query("count(sum_over_time({}[6h]))").elapsed;
  costs.upstream_series = cost_each(brief - empty.elapsed, series);
  costs.upstream_sample = cost_each(summed - brief, hours.samples);
  costs.upstream_sorted_sample =
      cost_each(timer.query("count(quantile_over_time(0.9, {}[6h]))").elapsed - summed, hours.samples);
  constexpr double kSteps = static_cast<double>(kHour) / kInterval;
  const auto over_steps = [&](std::string_view pattern) {
    return timer.query(pattern, kInterval).elapsed - timer.query(pattern, kHour).elapsed;
  };
  const double narrow = over_steps("count(sum_over_time({}[5m]))");
  costs.upstream_step = cost_each(narrow, series * kSteps);
  costs.upstream_window_sample = cost_each(over_steps("count(sum_over_time({}[65m]))") - narrow, hour.samples * kSteps);
}

}  // namespace precis::metrics
