#include "promql/engine.h"

#include <algorithm>
#include <numbers>

#include "base/overloaded.h"
#include "promql/aggregate.h"
#include "promql/binary.h"
#include "promql/estimate.h"
#include "promql/histogram.h"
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

bool keeps_name(const Expr& call) { return call.calls(Id::LastOverTime) || call.calls(Id::FirstOverTime); }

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
  const bool drops = (is_window_call(expr) && !keeps_name(expr)) || (expr.as<Unary>() && expr.get<Unary>().negates);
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

Matrix Engine::evaluate_node(const Expr& expr, const Grid& grid) {
  const Overloaded cases{
      [&](const Number& number) { return scalar_of(grid, [&](Time) { return number.value; }); },
      [&](const Selector&) { return materialize(latest_rows(expr, grid, Reading::Value), grid.count); },
      [&](const Call&) { return call(expr, grid); },
      [&](const Aggregate&) { return aggregation(expr, grid); },
      [&](const Binary&) {
        Matrix left = matrix(expr.args[0], grid);
        return combine(expr, std::move(left), matrix(expr.args[1], grid), dialect());
      },
      [&](const Unary& unary) {
        Matrix operand = matrix(expr.args[0], grid);
        if (!unary.negates) return operand;
        for (std::size_t index = 0; index < operand.rows(); ++index) {
          operand.labels[index] = operand.labels[index].without_name();
          for (double& value : operand.row(index).values) value = is_absent(value) ? value : -value;
        }
        return may_drop_distinct_names(expr) ? distinct(std::move(operand)) : std::move(operand);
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
    return may_drop_distinct_names(expr) ? distinct(std::move(result)) : std::move(result);
  }
  switch (const Id function = expr.get<Call>().function->id) {
    case Id::Time: return scalar_of(grid, seconds);
    case Id::Pi: return scalar_of(grid, [](Time) { return std::numbers::pi; });
    case Id::Vector: return argument(0);
    case Id::Scalar: return to_scalar(argument(0));
    case Id::Absent: return absent(expr.args[0], argument(0));
    case Id::AbsentOverTime: return absent(expr.args[0], materialize(window_rows(expr, grid), grid.count));
    case Id::HistogramQuantile: return classic_quantile(expr, grid);
    case Id::Sort:
    case Id::SortDesc:
      if (options_.is_range && dialect().warns_of_sort_in_range) {
        fail(ErrorCode::Unsupported, "the upstream warns of sorting in a range query");
      }
      return sort_rows(function, argument(0));
    case Id::LabelReplace:
    case Id::LabelJoin: {
      Matrix input = argument(0);
      function == Id::LabelJoin ? label_join(expr, input) : label_replace(expr, input, dialect());
      return distinct(std::move(input));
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

Matrix Engine::aggregation(const Expr& expr, const Grid& grid) {
  const auto& how = expr.get<Aggregate>();
  const Expr& first = expr.args.front();
  if (how.op == Aggregator::CountValues)
    return count_values(how, first.get<String>().value, matrix(expr.args[1], grid));
  double parameter = 0;
  if (expr.args.size() == 2) {
    require_constant(first, grid, "a parameter");
    const Value value = matrix(first, grid).row(0)[0];
    if (value.slack != 0) undecided("an aggregation's parameter");
    parameter = value.value;
  }
  const bool usual_parameter =
      how.op == Aggregator::Topk ? parameter >= 1 && parameter < 1e9 : is_valid_rank(parameter);
  if (const auto sketch = options_.sketches.find(expr.id); sketch != options_.sketches.end() && usual_parameter) {
    return estimate(expr, sketch->second, parameter, grid);
  }
  if (std::optional<Matrix> found = source_.aggregated(expr, parameter, grid)) {
    std::ranges::move(std::exchange(found->notes, {}), std::back_inserter(notes_));
    return *std::move(found);
  }
  if (is_ranking(how.op)) return take_ranked(how, parameter, matrix(expr.args[1], grid));
  const bool of_estimates = expr.find([&](const Expr& node) { return options_.sketches.contains(node.id); }) != nullptr;
  return aggregate(how, parameter, rows(expr.args.back(), grid), grid.count,
                   of_estimates ? Signs::MustAgree : Signs::Any, dialect());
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

Matrix Engine::classic_quantile(const Expr& expr, const Grid& grid) {
  const Matrix ranks = matrix(expr.args[0], grid);
  const NoteStyle& style = dialect().buckets_forced_monotonic;
  return histogram_quantile(
      ranks.row(0), matrix(expr.args[1], grid), dialect(), [&](std::string_view metric, std::size_t step) {
        if (style.kind == NoteStyle::Kind::Never) return;
        if (!metric.empty())
          fail(ErrorCode::Unsupported, "versions differ on how to name buckets that are not monotonic");
        note(style, metric, expr.args[1].id, grid.count)[step] = 1;
      });
}

void Engine::require_constant(const Expr& expr, const Grid& grid, std::string_view what) const {
  const auto varies = [](const Expr& node) { return node.type != Type::Scalar || node.calls(Id::Time); };
  if ((options_.is_range || grid.count > 1 || options_.in_pieces) && expr.find(varies) != nullptr) {
    fail(ErrorCode::Unsupported, "versions differ on " + std::string(what) + " that varies by step");
  }
}

// Most versions refuse series with the same labels here even if they never meet in time.
Matrix Engine::distinct(Matrix relabelled) const {
  std::vector<std::size_t> present;
  std::vector<std::string_view> keys;
  for (std::size_t index = 0; index < relabelled.rows(); ++index) {
    if (!options_.in_pieces && relabelled.is_empty_row(index)) continue;
    present.push_back(index);
    keys.push_back(relabelled.labels[index].bytes());
  }
  std::ranges::sort(keys);
  if (std::ranges::adjacent_find(keys) != keys.end())
    fail(ErrorCode::Unsupported, "two series end up with the same labels");
  return present.size() == relabelled.rows() ? std::move(relabelled) : relabelled.pick(present);
}

std::span<std::uint8_t> Engine::note(const NoteStyle& style, std::string_view metric, std::size_t node,
                                     std::size_t steps) {
  const auto plain = [](char letter) { return letter >= ' ' && letter <= '~' && letter != '"' && letter != '\\'; };
  if (style.kind == NoteStyle::Kind::Unknown || !std::ranges::all_of(metric, plain)) {
    fail(ErrorCode::Unsupported, "the upstream adds an annotation that precis cannot word");
  }
  const std::string text = style.prefix + '"' + std::string(metric) + '"';
  const auto known =
      std::ranges::find_if(notes_, [&](const Note& one) { return one.node == node && one.text == text; });
  if (known != notes_.end()) return known->steps;
  return notes_.emplace_back(style.kind, text, node, std::vector<std::uint8_t>(steps)).steps;
}

}  // namespace precis::promql
