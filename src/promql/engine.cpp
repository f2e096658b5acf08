#include "promql/engine.h"

#include <absl/strings/str_replace.h>

#include <algorithm>
#include <numbers>
#include <ranges>

#include "base/overloaded.h"
#include "promql/aggregate.h"
#include "promql/binary.h"
#include "promql/estimate.h"
#include "promql/histogram.h"
#include "promql/number_format.h"
#include "promql/ranking.h"
#include "promql/series_functions.h"
#include "promql/value_functions.h"

namespace precis::promql {
namespace {

using Id = FunctionId;

template <class ValueAt>
Matrix scalar_of(const Grid& grid, ValueAt value_at) {
  Matrix scalar({Labels()}, grid.count, Slack::None);
  for (std::size_t step = 0; step < grid.count; ++step) scalar.row(0).values[step] = value_at(grid.at(step));
  return scalar;
}

bool is_window_call(const Expr& expr) {
  return expr.as<Call>() != nullptr && expr.get<Call>().function->takes_window() && !expr.calls(Id::AbsentOverTime);
}

bool is_ranking(const Expr& expr) { return expr.as<Aggregate>() != nullptr && is_ranking(expr.get<Aggregate>().op); }

// VictoriaMetrics takes a lone series with no labels for a scalar, which matches every series.
void refuse_lone_operand(const Matrix& left, const Matrix& right) {
  const auto is_bare = [](const Labels& labels) { return labels.without_name() == Labels(); };
  const auto matches_all = [&](const Matrix& one, const Matrix& other) {
    return std::ranges::any_of(one.labels, is_bare) && !std::ranges::all_of(other.labels, is_bare);
  };
  if (matches_all(left, right) || matches_all(right, left)) {
    fail(ErrorCode::Unsupported, "only VictoriaMetrics evaluates arithmetic with a series that has no labels");
  }
}

// The labels that a binary operator sees of the side that only lends its values and some labels to the other.
std::optional<Grouping> seen_of_side(const Binary& binary, std::size_t side) {
  const bool lends = binary.op != Operator::Or && side == (binary.many == Binary::Many::Right ? 0 : 1);
  if (!lends || std::ranges::contains(binary.included, kMetricName)) return std::nullopt;
  Grouping seen = binary.matching;
  for (const std::string& name : binary.included) {
    std::erase(seen.names, name);
    if (seen.kind == Grouping::Kind::Only) seen.names.push_back(name);
  }
  return seen;
}

bool has_nan(const Matrix& matrix) {
  const auto is_nan = [](double value) { return std::isnan(value) && !is_absent(value); };
  return std::ranges::any_of(std::views::iota(std::size_t{0}, matrix.rows()),
                             [&](std::size_t index) { return std::ranges::any_of(matrix.row(index).values, is_nan); });
}

bool has_any(const Matrix& matrix, std::size_t step) {
  return std::ranges::any_of(std::views::iota(std::size_t{0}, matrix.rows()),
                             [&](std::size_t index) { return matrix.row(index).has(step); });
}

// Whether all the series of an expression are sure to have the same name, or none.
bool has_one_name(const Expr& expr) {
  if (const auto* selector = expr.as<Selector>()) return !metric_name(selector->matchers).empty();
  if (const auto* aggregate = expr.as<Aggregate>(); aggregate != nullptr && !is_ranking(aggregate->op)) {
    return !aggregate->grouping.keeps(kMetricName);
  }
  if (expr.calls(Id::LabelReplace) || expr.calls(Id::LabelJoin)) return false;
  if (const auto* binary = expr.as<Binary>()) {
    if (binary->op == Operator::Or || std::ranges::contains(binary->included, kMetricName)) return false;
  }
  return std::ranges::all_of(expr.args, has_one_name);
}

bool may_drop_distinct_names(const Expr& expr) {
  const bool drops =
      (is_window_call(expr) && !expr.get<Call>().leaves_name()) || (expr.as<Unary>() && expr.get<Unary>().negates);
  return drops && !has_one_name(expr);
}

}  // namespace

bool Engine::can_collide(const Expr& expr) {
  return expr.find([](const Expr& node) {
    return node.calls(Id::LabelReplace) || node.calls(Id::LabelJoin) || may_drop_distinct_names(node);
  }) != nullptr;
}

Matrix Engine::evaluate(const Expr& expr, const Grid& grid) {
  if (!source_.keeps(expr)) return compute(expr, grid);
  return source_.recall(expr, grid, [&](const Grid& missing) { return compute(expr, missing); });
}

Matrix Engine::compute(const Expr& expr, const Grid& grid) {
  options_.cancellation.check();
  Claim::check(grid.count, sizeof(Value));
  std::vector<Note> outer = std::exchange(notes_, {});
  Matrix result = evaluate_node(expr, grid);
  for (std::size_t index = 0; dialect().is_metricsql && index < result.rows(); ++index) drop_nan(result.row(index));
  result.notes = std::exchange(notes_, std::move(outer));
  return result;
}

Matrix Engine::matrix(const Expr& expr, const Grid& grid) {
  Matrix result = evaluate(expr, grid);
  std::ranges::move(std::exchange(result.notes, {}), std::back_inserter(notes_));
  return result;
}

Rows Engine::rows(const Expr& expr, const Grid& grid) {
  if (expr.as<Selector>() != nullptr) return latest_rows(expr, grid, Reading::Value);
  if (is_window_call(expr) && !may_drop_distinct_names(expr)) return window_rows(expr, grid);
  return rows_of(matrix(expr, grid));
}

Matrix Engine::operand(const Expr& expr, const Grid& grid, const std::optional<Grouping>& seen) {
  // A ranking whose ties were broken at will is fit for this one use, so the source never hears of it.
  return seen && is_ranking(expr) ? aggregation(expr, grid, seen) : matrix(expr, grid);
}

Matrix Engine::evaluate_node(const Expr& expr, const Grid& grid) {
  const Overloaded cases{
      [&](const Number& number) { return scalar_of(grid, [&](Time) { return number.value; }); },
      [&](const Selector&) { return materialize(latest_rows(expr, grid, Reading::Value), grid.count); },
      [&](const Call&) { return call(expr, grid); },
      [&](const Aggregate&) { return aggregation(expr, grid); },
      [&](const Binary& binary) {
        Matrix left = operand(expr.args[0], grid, seen_of_side(binary, 0));
        Matrix right = operand(expr.args[1], grid, seen_of_side(binary, 1));
        if (dialect().is_metricsql && expr.args[0].type == expr.args[1].type) refuse_lone_operand(left, right);
        return combine(expr, std::move(left), std::move(right), dialect());
      },
      [&](const Unary& unary) {
        Matrix input = matrix(expr.args[0], grid);
        if (!unary.negates) return input;
        for (std::size_t index = 0; index < input.rows(); ++index) {
          input.labels[index] = input.labels[index].without_name();
          for (double& value : input.row(index).values) value = is_absent(value) ? value : -value;
        }
        if (!may_drop_distinct_names(expr)) return input;
        return distinct(std::move(input), dialect().negation_merges_series);
      },
      [](const String&) -> Matrix { std::unreachable(); },
      [](const Subquery&) -> Matrix { std::unreachable(); },
  };
  return std::visit(cases, expr.node);
}

Matrix Engine::call(const Expr& expr, const Grid& grid) {
  const auto argument = [&](std::size_t index) { return matrix(expr.args[index], grid); };
  if (is_window_call(expr)) {
    Matrix result = materialize(window_rows(expr, grid), grid.count);
    return may_drop_distinct_names(expr) ? distinct(std::move(result), /*merges=*/false) : std::move(result);
  }
  switch (const Id function = expr.get<Call>().function->id) {
    case Id::Time: return scalar_of(grid, seconds);
    case Id::Pi: return scalar_of(grid, [](Time) { return std::numbers::pi; });
    case Id::Vector: return argument(0);
    case Id::Scalar: return to_scalar(argument(0));
    case Id::Absent: return absent(expr.args[0], argument(0));
    case Id::AbsentOverTime: return absent(expr.args[0], materialize(window_rows(expr, grid), grid.count));
    case Id::Start: return scalar_of(grid, [&](Time) { return seconds(options_.request.from); });
    case Id::End: return scalar_of(grid, [&](Time) { return seconds(options_.request.to); });
    case Id::HistogramQuantile:
    case Id::HistogramFraction: return classic_histogram(expr, grid);
    case Id::OfNativeHistogram: return argument(0).pick({});
    case Id::Sort:
    case Id::SortDesc:
      if ((options_.is_range || grid.count > 1) && dialect().sorting_in_range.kind != NoteStyle::Kind::Never) {
        std::ranges::fill(unworded_note(dialect().sorting_in_range, expr.id, grid.count), 1);
      }
      return sort_rows(function, argument(0));
    case Id::LabelReplace:
    case Id::LabelJoin: {
      Matrix input = argument(0);
      (function == Id::LabelJoin ? label_join : label_replace)(expr, input, dialect());
      return distinct(std::move(input), dialect().relabelling_merges_series);
    }
    case Id::Timestamp: {
      if (expr.args[0].as<Selector>() != nullptr) {
        return drop_names(materialize(latest_rows(expr.args[0], grid, Reading::Timestamp), grid.count));
      }
      Matrix input = argument(0);
      for (std::size_t index = 0; index < input.rows(); ++index) {
        for (std::size_t step = 0; step < grid.count; ++step) {
          if (input.row(index).has(step)) input.row(index).set(step, {seconds(grid.at(step))});
        }
      }
      return drop_names(std::move(input));
    }
    default: {
      Matrix input = expr.args.empty() ? scalar_of(grid, seconds) : argument(0);
      std::vector<Matrix> scalars;
      for (std::size_t index = 1; index < expr.args.size(); ++index) scalars.push_back(argument(index));
      return map_values(function, std::move(input), scalars);
    }
  }
}

Matrix Engine::aggregation(const Expr& expr, const Grid& grid, const std::optional<Grouping>& seen) {
  const auto& how = expr.get<Aggregate>();
  const Expr& first = expr.args.front();
  if (how.op == Aggregator::CountValues) {
    check_label_name(first.get<String>().value, dialect());
    return count_values(how, first.get<String>().value, matrix(expr.args[1], grid));
  }
  if (expr.args.size() == 1) return aggregate_with(expr, 0, grid, seen);

  // Over input that is pinned by @, even the newest versions evaluate the parameter once.
  const auto is_pinned = [](const Expr& node) { return node.shift() && node.shift()->anchor != Shift::Anchor::None; };
  const auto is_selector = [](const Expr& node) { return node.as<Selector>() != nullptr || node.calls(Id::Time); };
  if (!dialect().parameters_vary_by_step || expr.args[1].find(is_pinned) || !expr.args[1].find(is_selector)) {
    require_constant(first, grid, "a parameter");
  }
  const Matrix scalar = matrix(first, grid);
  const std::span<const double> parameters = scalar.row(0).values;
  if (std::ranges::any_of(scalar.row(0).slack, std::identity())) undecided("an aggregation's parameter");
  const bool varies = may_vary(first, grid);
  Matrix result =
      varies ? aggregate_input(expr, parameters, grid, seen) : aggregate_with(expr, parameters[0], grid, seen);

  const bool warns = how.op == Aggregator::Quantile && dialect().bad_quantile.kind != NoteStyle::Kind::Never;
  if (!warns || std::ranges::all_of(parameters, is_valid_rank)) return result;
  // Versions differ on an empty input, and the newest name only the extremes of a rank that varies.
  const bool has_input = std::ranges::any_of(std::views::iota(std::size_t{0}, grid.count),
                                             [&](std::size_t step) { return has_any(result, step); });
  const auto raised = has_input && !varies ? note_bad_rank(first, parameters[0], grid.count)
                                           : unworded_note(dialect().bad_quantile, first.id, grid.count);
  std::ranges::transform(parameters, raised.begin(), std::not_fn(is_valid_rank));
  return result;
}

Matrix Engine::aggregate_with(const Expr& expr, double parameter, const Grid& grid,
                              const std::optional<Grouping>& seen) {
  const auto& how = expr.get<Aggregate>();
  const bool usual_parameter =
      how.op == Aggregator::Topk ? parameter >= 1 && parameter < 1e9 : is_valid_rank(parameter);
  if (const auto sketch = options_.sketches.find(expr.id); sketch != options_.sketches.end() && usual_parameter) {
    return estimate(expr, sketch->second, parameter, grid);
  }
  std::optional<Matrix> found = seen ? std::nullopt : source_.aggregated(expr, parameter, grid);
  // MetricsQL leaves a series that gives NaN out of its group, which merged series cannot do.
  if (found && !(dialect().is_metricsql && has_nan(*found))) {
    std::ranges::move(std::exchange(found->notes, {}), std::back_inserter(notes_));
    return *std::move(found);
  }
  return aggregate_input(expr, std::vector(grid.count, parameter), grid, seen);
}

Matrix Engine::aggregate_input(const Expr& expr, std::span<const double> parameters, const Grid& grid,
                               const std::optional<Grouping>& seen) {
  const auto& how = expr.get<Aggregate>();
  const Expr& input = expr.args.back();
  if (is_ranking(how.op)) return take_ranked(how, parameters, matrix(input, grid), seen);
  const bool of_estimates = expr.find([&](const Expr& node) { return options_.sketches.contains(node.id); }) != nullptr;
  const Rows values = is_ranking(input) ? rows_of(operand(input, grid, how.grouping)) : rows(input, grid);
  return aggregate(how, parameters, values, grid.count, of_estimates ? Signs::MustAgree : Signs::Any, dialect());
}

Matrix Engine::estimate(const Expr& expr, const summary::Sized& sketch, double parameter, const Grid& grid) {
  const auto& how = expr.get<Aggregate>();
  const Expr& input = expr.args.back();
  const auto* inner = input.as<Aggregate>();
  if (how.op == Aggregator::Quantile) return estimate_quantile(sketch, how.grouping, parameter, matrix(input, grid));
  if (how.op == Aggregator::Topk) {
    // The sketch takes the place of a sum or a count below it too.
    const bool absorbs = inner != nullptr && (inner->op == Aggregator::Sum || inner->op == Aggregator::Count);
    return sort_rows(Id::SortDesc, estimate_heaviest(sketch, parameter, absorbs ? inner : nullptr,
                                                     matrix(absorbs ? input.args[0] : input, grid)));
  }
  if (summary::metric_of(sketch.family) != summary::AccuracyMetric::Relative)
    return estimate_totals(sketch, how, matrix(input, grid));
  return estimate_distinct(sketch, how.grouping, input.get<Aggregate>().grouping, matrix(input.args[0], grid));
}

Matrix Engine::classic_histogram(const Expr& expr, const Grid& grid) {
  std::vector<Matrix> arguments;
  for (const Expr& argument : expr.args) arguments.push_back(matrix(argument, grid));
  const Expr& buckets = expr.args.back();
  // `one_step` is for a note that some versions word with the metric's name at the first step alone.
  const auto noting = [&](const NoteStyle& style, bool one_step) {
    const bool words_name = has_one_name(buckets) &&
                            (!one_step || style.text == style.nameless_text || (!options_.is_range && grid.count == 1));
    return [&, words_name](const Labels& labels, std::size_t step) {
      if (style.kind == NoteStyle::Kind::Never) return;
      const std::string_view name = labels.get(kMetricName);
      (words_name || name.empty() ? note(style, name, labels.get("le"), buckets.id, grid.count)
                                  : unworded_note(style, buckets.id, grid.count))[step] = 1;
    };
  };
  const BucketFaults faults{noting(dialect().bad_bucket_bound, /*one_step=*/false),
                            noting(dialect().buckets_forced_monotonic, /*one_step=*/true)};
  const ConstRow first = std::as_const(arguments[0]).row(0);
  if (expr.calls(Id::HistogramFraction)) {
    return histogram_fraction(first, std::as_const(arguments[1]).row(0), arguments[2], dialect(), faults);
  }
  for (std::size_t step = 0; dialect().bad_quantile.kind != NoteStyle::Kind::Never && step < grid.count; ++step) {
    if (!is_valid_rank(first.values[step])) note_bad_rank(expr.args[0], first.values[step], grid.count)[step] = 1;
  }
  return histogram_quantile(first, arguments[1], dialect(), faults);
}

bool Engine::may_vary(const Expr& expr, const Grid& grid) const {
  const auto varies = [](const Expr& node) { return node.type != Type::Scalar || node.calls(Id::Time); };
  return (options_.is_range || grid.count > 1 || options_.in_pieces) && expr.find(varies) != nullptr;
}

void Engine::require_constant(const Expr& expr, const Grid& grid, std::string_view what) const {
  if (may_vary(expr, grid))
    fail(ErrorCode::Unsupported, "versions differ on " + std::string(what) + " that varies by step");
}

Matrix Engine::distinct(Matrix relabelled, bool merges) const {
  if (merges) return merge_duplicates(std::move(relabelled));
  std::vector<std::size_t> present;
  std::vector<std::string_view> keys;
  for (std::size_t index = 0; index < relabelled.rows(); ++index) {
    if (!options_.in_pieces && relabelled.is_empty_row(index)) continue;
    present.push_back(index);
    keys.push_back(relabelled.labels[index].bytes());
  }
  std::ranges::sort(keys);
  if (std::ranges::adjacent_find(keys) != keys.end())
    fail(ErrorCode::InvalidArgument, "two series end up with the same labels");
  return present.size() == relabelled.rows() ? std::move(relabelled) : relabelled.pick(present);
}

std::span<std::uint8_t> Engine::note_bad_rank(const Expr& rank, double value, std::size_t steps) {
  // Beyond these sizes Go writes an exponent.
  const bool is_plain = !std::isfinite(value) || (std::abs(value) >= 1e-4 && std::abs(value) < 1e6);
  return is_plain ? note(dialect().bad_quantile, "", format_plain(value), rank.id, steps)
                  : unworded_note(dialect().bad_quantile, rank.id, steps);
}

std::span<std::uint8_t> Engine::note(const NoteStyle& style, std::string_view metric, std::string_view detail,
                                     std::size_t node, std::size_t steps) {
  // Far more than the upstream shows. Past them, one note that cannot be worded stands for all.
  constexpr std::size_t kMostNotes = 64;
  const auto plain = [](char letter) { return letter >= ' ' && letter <= '~' && letter != '"' && letter != '\\'; };
  std::string text;
  if (std::ranges::all_of(metric, plain) && std::ranges::all_of(detail, plain) && notes_.size() < kMostNotes) {
    text = absl::StrReplaceAll(metric.empty() ? style.nameless_text : style.text,
                               {{NoteStyle::kMetric, metric}, {NoteStyle::kDetail, detail}});
  }
  const auto known =
      std::ranges::find_if(notes_, [&](const Note& one) { return one.node == node && one.text == text; });
  if (known != notes_.end()) return known->steps;
  return notes_.emplace_back(style.kind, text, node, std::vector<std::uint8_t>(steps)).steps;
}

}  // namespace precis::promql
