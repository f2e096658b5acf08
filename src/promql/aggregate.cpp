#include "promql/aggregate.h"

#include <algorithm>
#include <ranges>

#include "base/parallel.h"
#include "promql/groups.h"
#include "promql/mean.h"
#include "promql/number_format.h"
#include "summary/sorted_values.h"
#include "summary/sum.h"

namespace precis::promql {
namespace {

// Input is computed this many values at a time, which stay in the processor's cache until they are added.
constexpr std::size_t kBatchValues = 64 << 10;

struct Total {
  summary::Sum sum;
  double slack = 0;
  bool all_negative = true;

  // The upstream starts from the first value and not from zero, so a sum of negative zeros keeps their sign.
  double plain() const { return all_negative ? -std::abs(sum.total().plain) : sum.total().plain; }

  void add(Value value) {
    sum.add(value.value);
    all_negative = all_negative && std::signbit(value.value);
    slack += value.slack;
  }
  std::size_t count() const { return sum.count(); }

  void check(Signs signs) const {
    if (signs == Signs::MustAgree && sum.range().least() < 0 && sum.range().greatest() > 0) {
      fail(ErrorCode::Undecided, "estimates of both signs cannot be added within a relative bound");
    }
  }

  // Input that differs at all may also round differently at each addition.
  Value with_input_slack(Value result, double scale) const {
    if (slack != 0)
      result.slack += scale * (slack + (2 * kUlp * static_cast<double>(count()) * sum.largest_magnitude()));
    return result;
  }
};

struct Mean : Total {
  ScaledSum scaled;

  void add(Value value) {
    Total::add(value);
    scaled.add(value.value);
  }
};

// The least and the greatest that the upstream's extremes can be.
struct Range {
  summary::Extremes values;
  summary::Extremes lowered;
  summary::Extremes raised;
  bool unbounded = false;

  void add(Value value) {
    values.add(value.value);
    lowered.add(value.value - value.slack);
    raised.add(value.value + value.slack);
    unbounded = unbounded || std::isinf(value.slack);
  }
  std::size_t count() const { return values.count(); }

  Value read(double (summary::Extremes::*end)() const) const {
    const double value = (values.*end)();
    return {value,
            unbounded ? kInfinity : std::max(distance(value, (lowered.*end)()), distance(value, (raised.*end)()))};
  }
};

// Welford's method, as the upstream uses it.
struct Spread {
  summary::Extremes range;
  double mean = 0;
  double squares = 0;
  double slack = 0;

  void add(Value value) {
    range.add(value.value);
    const double offset = value.value - mean;
    mean += offset / static_cast<double>(count());
    squares += offset * (value.value - mean);
    slack = std::max(slack, value.slack);
  }
  std::size_t count() const { return range.count(); }

  Value variance(const Dialect& dialect) const {
    if (count() == 1) return {std::isfinite(mean) || !dialect.lone_infinity_has_no_variance ? 0 : kNaN};
    const double value = squares / static_cast<double>(count());
    if (std::isnan(value) || (range.least() == range.greatest() && slack == 0)) return {value};
    const double shift = slack + (4 * kUlp * std::max(std::abs(range.least()), std::abs(range.greatest())));
    return rounded({value, shift * ((2 * std::sqrt(value)) + shift)}, static_cast<double>(count()));
  }
};

struct Values {
  std::vector<std::uint64_t> keys;
  double slack = 0;

  void add(Value value) {
    keys.push_back(summary::sort_key(value.value));
    slack = std::max(slack, value.slack);
  }
  std::size_t count() const { return keys.size(); }
};

struct Tally {
  std::size_t seen = 0;

  void add(Value /*value*/) { ++seen; }
  std::size_t count() const { return seen; }
};

// Feeds each group's rows, in order, to a State for each step.
template <class State, class Finish>
Matrix fold(Groups groups, const Rows& input, std::size_t steps, Finish finish) {
  std::vector<std::pair<std::size_t, std::size_t>> order;  // Group and row.
  order.reserve(input.labels.size());
  for (std::size_t group = 0; group < groups.members.size(); ++group) {
    for (const std::size_t row : groups.members[group]) order.emplace_back(group, row);
  }

  Matrix output(std::move(groups.keys), steps, Slack::Possible);
  const Claim claim(steps, sizeof(State));
  std::vector<State> states(steps);
  const std::size_t batch_rows = std::max<std::size_t>(kBatchValues / std::max<std::size_t>(steps, 1), 16);
  for (std::size_t first = 0; first < order.size(); first += batch_rows) {
    Matrix batch(std::vector<Labels>(std::min(batch_rows, order.size() - first)), steps, input.slack);
    // With a single batch the rows can be computed in their own order, which is how they lie in memory.
    std::vector<std::size_t> places(batch.rows());
    for (std::size_t index = 0; index < places.size(); ++index) {
      places[places.size() == order.size() ? order[index].second : index] = index;
    }
    parallel_for(batch.rows(), input.nanoseconds_each,
                 [&](std::size_t turn) { input.fill(order[first + places[turn]].second, batch.row(places[turn])); });

    // The steps are independent, so each core takes a stripe of them through all the rows.
    constexpr std::size_t kStripe = 128;
    parallel_for(
        ((steps - 1) / kStripe) + 1, 4.0 * kStripe * static_cast<double>(batch.rows()), [&](std::size_t stripe) {
          const auto stripe_steps = std::views::iota(stripe * kStripe, std::min(steps, (stripe + 1) * kStripe));
          for (std::size_t index = 0; index < batch.rows(); ++index) {
            const Row row = batch.row(index);
            for (const std::size_t step : stripe_steps) {
              if (row.has(step)) states[step].add(row[step]);
            }
            const std::size_t group = order[first + index].first;
            if (first + index + 1 < order.size() && order[first + index + 1].first == group) continue;
            for (const std::size_t step : stripe_steps) {
              if (states[step].count() != 0) output.row(group).set(step, finish(states[step], step));
              states[step] = {};
            }
          }
        });
  }
  output.settle_slack();
  return output;
}

Groups group_rows(Grouping grouping, const Rows& input) {
  if (input.drops_name && grouping.kind == Grouping::Kind::Only) std::erase(grouping.names, kMetricName);
  Groups groups(std::move(grouping));
  for (std::size_t row = 0; row < input.labels.size(); ++row) groups.add(*input.labels[row], row);
  return groups;
}

}  // namespace

double quantile_out_of_range(double rank) { return std::isnan(rank) ? kNaN : std::copysign(kInfinity, rank); }

Matrix aggregate(const Aggregate& how, std::span<const double> ranks, const Rows& input, std::size_t steps, Signs signs,
                 const Dialect& dialect) {
  const auto over = [&]<class State>(std::type_identity<State>, auto finish) {
    return fold<State>(group_rows(how.grouping, input), input, steps, finish);
  };
  switch (how.op) {
    case Aggregator::Sum:
      return over(std::type_identity<Total>{}, [&](const Total& total, std::size_t /*step*/) {
        total.check(signs);
        const summary::Sum& sum = total.sum;
        return total.with_input_slack(dialect.compensated_sum ? Value{sum.total().value(), sum.compensated_slack()}
                                                              : Value{total.plain(), sum.plain_slack()},
                                      1);
      });
    case Aggregator::Avg:
      return over(std::type_identity<Mean>{}, [&](const Mean& total, std::size_t /*step*/) {
        total.check(signs);
        return total.with_input_slack(total.scaled.mended(mean_in_any_order(total.sum, dialect.mean), total.sum),
                                      1 / static_cast<double>(total.count()));
      });
    case Aggregator::Count:
    case Aggregator::Group:
      return over(std::type_identity<Tally>{}, [&](const Tally& tally, std::size_t /*step*/) {
        return Value{how.op == Aggregator::Count ? static_cast<double>(tally.count()) : 1};
      });
    case Aggregator::Min:
    case Aggregator::Max:
      return over(std::type_identity<Range>{}, [&](const Range& range, std::size_t /*step*/) {
        return range.read(how.op == Aggregator::Min ? &summary::Extremes::least : &summary::Extremes::greatest);
      });
    case Aggregator::Stddev:
    case Aggregator::Stdvar:
      return over(std::type_identity<Spread>{}, [&](const Spread& spread, std::size_t /*step*/) {
        const Value variance = spread.variance(dialect);
        return how.op == Aggregator::Stdvar ? variance
                                            : through([](double value) { return std::sqrt(value); }, variance);
      });
    case Aggregator::Quantile:
      return over(std::type_identity<Values>{}, [&](Values& values, std::size_t step) {
        if (!is_valid_rank(ranks[step])) return Value{quantile_out_of_range(ranks[step])};
        return rounded({summary::quantile_of_keys(ranks[step], values.keys), values.slack}, values.slack == 0 ? 0 : 2);
      });
    default: std::unreachable();
  }
}

Matrix count_values(const Aggregate& how, const std::string& label, const Matrix& input) {
  if (label.starts_with("__")) fail(ErrorCode::Unsupported, "count_values into this label");
  Grouping grouping = how.grouping;
  if (grouping.kind == Grouping::Kind::Only) grouping.names.push_back(label);
  Groups groups(grouping);  // Their members are the steps at which a series counts.
  for (std::size_t index = 0; index < input.rows(); ++index) {
    boost::unordered_flat_map<std::uint64_t, std::size_t> group_of_value;
    const ConstRow row = input.row(index);
    for (std::size_t step = 0; step < row.size(); ++step) {
      if (!row.has(step)) continue;
      if (row[step].slack != 0) undecided("a label made from a value");
      const auto [entry, is_new] = group_of_value.try_emplace(std::bit_cast<std::uint64_t>(row.values[step]));
      if (is_new) entry->second = groups.find_or_add(input.labels[index].with(label, format_plain(row.values[step])));
      groups.members[entry->second].push_back(step);
    }
    Claim::check(groups.keys.size(), input.steps() * sizeof(Value));
  }
  Matrix counts(std::move(groups.keys), input.steps(), Slack::None);
  for (std::size_t group = 0; group < counts.rows(); ++group) {
    const Row row = counts.row(group);
    for (const std::size_t step : groups.members[group]) row.set(step, {row.has(step) ? row.values[step] + 1 : 1});
  }
  return counts;
}

}  // namespace precis::promql
