// The part of the engine that turns samples into rows: selectors, subqueries and the functions of their windows.

#include <algorithm>
#include <atomic>
#include <memory>

#include "promql/aggregate.h"
#include "promql/engine.h"
#include "promql/inputs.h"

namespace precis::promql {
namespace {

using Id = FunctionId;

// Valid until the thread's next call.
std::vector<Sample>& read_series(const Selection& selection, std::size_t index) {
  thread_local std::vector<Sample> samples;
  samples.clear();
  selection.read(index, samples);
  return samples;
}

Samples without_stale_markers(std::vector<Sample>& samples) {
  std::erase_if(samples, [](const Sample& sample) { return is_absent(sample.value); });
  return samples;
}

Rows rows_for(const Selection& selection, const Grid& grid) {
  return {.labels = selection.labels,
          .nanoseconds_each = 100 + (5 * selection.samples_each) + (10 * static_cast<double>(grid.count))};
}

Millis range_of(const Expr& expr) {
  return expr.as<Selector>() ? expr.get<Selector>().range : expr.get<Subquery>().range;
}

// Raises a note at each step at which a row has a value. `steps_of(row, step)` is empty where there is none to raise.
template <class StepsOf>
Rows raising(Rows rows, StepsOf steps_of) {
  rows.fill = [fill = std::move(rows.fill), steps_of = std::move(steps_of)](std::size_t index, Row row) {
    fill(index, row);
    for (std::size_t step = 0; step < row.size(); ++step) {
      const std::span<std::uint8_t> steps = steps_of(index, step);
      if (steps.empty() || !row.has(step)) continue;
      const std::atomic_ref raised(steps[step]);
      if (raised.load(std::memory_order_relaxed) == 0) raised.store(1, std::memory_order_relaxed);
    }
  };
  return rows;
}

bool is_counter_name(std::string_view name) {
  return name.empty() || name.ends_with("_total") || name.ends_with("_sum") || name.ends_with("_count") ||
         name.ends_with("_bucket");
}

}  // namespace

Windows Engine::windows_of(const Expr& expr, const Grid& grid) const {
  const Shift& shift = *expr.shift();
  const bool anchored = shift.anchor != Shift::Anchor::None;
  const Time end = (anchored ? anchor_time(shift, options_.request) : grid.start) - shift.offset;
  const Millis range = expr.as<Selector>() ? expr.get<Selector>().depth(dialect()) : range_of(expr);
  return {grid, dialect().window(end, range), anchored ? 0 : grid.step};
}

Rows Engine::latest_rows(const Expr& selector, const Grid& grid, Reading reading) {
  const Shift& shift = *selector.shift();
  if (reading == Reading::Timestamp && shift.anchor != Shift::Anchor::None && shift.offset != 0) {
    fail(ErrorCode::Unsupported, "versions differ on timestamp() of a selector with both @ and offset");
  }
  const Windows windows = windows_of(selector, grid);
  Selection selection = source_.select(selector, windows.span());
  Rows found = rows_for(selection, grid);
  found.fill = [windows, reading, selection = std::move(selection)](std::size_t index, Row row) {
    const Samples samples = read_series(selection, index);
    auto next = samples.begin();
    for (std::size_t step = 0; step < row.size(); ++step) {
      const Interval window = windows.at(step);
      while (next != samples.end() && next->time <= window.to) ++next;
      if (next == samples.begin()) continue;
      const auto [time, value] = *std::prev(next);
      if (time >= window.from && !is_absent(value))
        row.values[step] = reading == Reading::Value ? value : seconds(time);
    }
  };
  return found;
}

Rows Engine::window_rows(const Expr& expr, const Grid& grid) {
  const Function* function = expr.get<Call>().function;
  const Expr& windowed = expr.args[function->window_argument()];
  WindowCall call{function, &dialect(), windows_of(windowed, grid), range_of(windowed), &options_.cancellation};
  auto* parameter = call.parameters.begin();
  for (const Expr& argument : expr.args) {
    if (&argument == &windowed) continue;
    if (call.windows.advance == 0)
      require_constant(function->id == Id::PredictLinear ? expr : argument, grid, "a function under @");
    const Matrix scalar = matrix(argument, grid);
    if (std::ranges::any_of(scalar.row(0).slack, std::identity())) undecided("a function's parameter");
    (parameter++)->assign_range(scalar.row(0).values);
  }

  Rows found = windowed.as<Selector>() ? selector_windows(windowed, call) : subquery_windows(windowed, call);
  found.drops_name = !expr.get<Call>().leaves_name();
  if (dialect().is_metricsql) {
    found.fill = [fill = std::move(found.fill)](std::size_t index, Row row) {
      fill(index, row);
      drop_nan(row);
    };
  }
  if (function->id == Id::QuantileOverTime) return noting_bad_ranks(expr.args[0], call, std::move(found));
  const bool expects_counter = function->id == Id::Rate || function->id == Id::Increase;
  return expects_counter ? noting_non_counters(windowed, call, std::move(found)) : std::move(found);
}

Rows Engine::selector_windows(const Expr& selector, const WindowCall& call) {
  if (options_.order == Order::Fastest) {
    if (std::optional<Rows> found = source_.summarized(selector, call)) return *std::move(found);
  }
  Selection selection = source_.select(selector, call.windows.span());
  Rows found = rows_for(selection, call.windows.grid);
  found.slack = slack_of(call, options_.order);
  found.fill = [call, order = options_.order, selection = std::move(selection)](std::size_t index, Row row) {
    evaluate_windows(call, order, without_stale_markers(read_series(selection, index)), row);
  };
  return found;
}

// A subquery's steps are multiples of its own step, counted from the epoch.
std::pair<Grid, Matrix> Engine::subquery_steps(const Expr& subquery, const Windows& windows) {
  const Grid multiples{.step = subquery.get<Subquery>().step};
  const Grid inner = multiples.numbered(multiples.numbers_within(windows.span()));
  Matrix steps = inner.count == 0 ? Matrix({}, 0, Slack::None) : evaluate(subquery.args[0], inner);
  for (Note& raised : std::exchange(steps.notes, {})) {
    if (std::ranges::none_of(raised.steps, std::identity())) continue;
    // The upstream also evaluates the steps between the windows.
    const bool has_gaps = options_.is_range && windows.advance > subquery.get<Subquery>().range;
    const std::vector<std::uint8_t> at = std::exchange(raised.steps, std::vector<std::uint8_t>(windows.grid.count));
    for (std::size_t step = 0; step < windows.grid.count; ++step) {
      const Interval numbers = inner.numbers_within(windows.at(step));
      const auto first = at.begin() + (numbers.from - inner.numbers().from);
      raised.steps[step] = has_gaps || std::any_of(first, first + numbers.size(), std::identity()) ? 1 : 0;
    }
    if (has_gaps) raised.text.clear();
    notes_.push_back(std::move(raised));
  }
  return {inner, std::move(steps)};
}

Rows Engine::subquery_windows(const Expr& subquery, const WindowCall& call) {
  const auto inner = std::make_shared<const std::pair<Grid, Matrix>>(subquery_steps(subquery, call.windows));
  Rows found{.labels = {},
             .slack = std::max(inner->second.slack(), slack_of(call, options_.order)),
             .nanoseconds_each = 10 * static_cast<double>(inner->first.count + call.windows.grid.count)};
  for (const Labels& labels : inner->second.labels) found.labels.push_back(&labels);
  found.fill = [inner, call, order = options_.order](std::size_t index, Row row) {
    const ConstRow steps = inner->second.row(index);
    std::vector<Sample> samples;
    std::vector<double> slack;
    samples.reserve(steps.size());
    for (std::size_t step = 0; step < steps.size(); ++step) {
      if (!steps.has(step)) continue;
      samples.push_back({inner->first.at(step), steps.values[step]});
      if (!steps.slack.empty()) slack.push_back(steps.slack[step]);
    }
    evaluate_windows(call, order, samples, slack, row);
  };
  return found;
}

Rows Engine::noting_non_counters(const Expr& argument, const WindowCall& call, Rows rates) {
  const NoteStyle& style = dialect().not_a_counter;
  const auto* selector = argument.as<Selector>();
  const std::string_view fixed_name = selector != nullptr ? metric_name(selector->matchers) : "";
  if (style.kind == NoteStyle::Kind::Never || (!fixed_name.empty() && is_counter_name(fixed_name))) return rates;
  const auto named_as_counter = [](const Labels* labels) { return is_counter_name(labels->get(kMetricName)); };
  if (std::ranges::all_of(rates.labels, named_as_counter)) return rates;

  const std::size_t steps = call.windows.grid.count;
  const auto noting = [&](Rows found) {
    std::vector<std::span<std::uint8_t>> steps_of_row(found.labels.size());
    for (std::size_t index = 0; index < found.labels.size(); ++index) {
      if (named_as_counter(found.labels[index])) continue;
      // The upstream loses the position of a subquery.
      steps_of_row[index] = selector == nullptr
                                ? unworded_note(style, argument.id, steps)
                                : note(style, found.labels[index]->get(kMetricName), "", argument.id, steps);
    }
    return raising(std::move(found),
                   [steps_of_row](std::size_t row, std::size_t /*step*/) { return steps_of_row[row]; });
  };
  if (dialect().not_a_counter_needs_a_rate) return noting(std::move(rates));
  WindowCall presence = call;
  presence.function = find_function("present_over_time");
  materialize(noting(selector != nullptr ? selector_windows(argument, presence) : subquery_windows(argument, presence)),
              steps);
  return rates;
}

Rows Engine::noting_bad_ranks(const Expr& rank, const WindowCall& call, Rows quantiles) {
  const std::vector<double>& ranks = call.parameters[0];
  if (dialect().bad_quantile.kind == NoteStyle::Kind::Never || std::ranges::all_of(ranks, is_valid_rank))
    return quantiles;
  std::vector<std::span<std::uint8_t>> note_of_step(ranks.size());
  for (std::size_t step = 0; step < ranks.size(); ++step) {
    if (!is_valid_rank(ranks[step])) note_of_step[step] = note_bad_rank(rank, ranks[step], ranks.size());
  }
  return raising(std::move(quantiles),
                 [note_of_step](std::size_t /*row*/, std::size_t step) { return note_of_step[step]; });
}

std::vector<Series> Engine::evaluate_range_vector(const Expr& expr, Time time) {
  const Windows windows = windows_of(expr, {.start = time});
  std::vector<Series> found;
  if (expr.as<Selector>() != nullptr) {
    const Selection selection = source_.select(expr, windows.span());
    Claim::check(selection.labels.size(), static_cast<std::size_t>(selection.samples_each) * sizeof(Sample));
    for (std::size_t index = 0; index < selection.labels.size(); ++index) {
      found.emplace_back(*selection.labels[index])
          .samples.assign_range(without_stale_markers(read_series(selection, index)));
    }
  } else {
    const auto [inner, steps] = subquery_steps(expr, windows);
    if (!notes_.empty()) fail(ErrorCode::Unsupported, "the upstream annotates this subquery");
    for (std::size_t index = 0; index < steps.rows(); ++index) {
      Series& series = found.emplace_back(steps.labels[index]);
      for (std::size_t step = 0; step < inner.count; ++step) {
        if (!is_close_enough(steps.row(index)[step])) undecided("a value");
        if (steps.row(index).has(step)) series.samples.push_back({inner.at(step), steps.row(index).values[step]});
      }
    }
  }
  std::erase_if(found, [](const Series& series) { return series.samples.empty(); });
  std::ranges::sort(found, {}, &Series::labels);
  return found;
}

}  // namespace precis::promql
