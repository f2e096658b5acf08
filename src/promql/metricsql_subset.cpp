#include "promql/metricsql_subset.h"

#include <tuple>

#include "promql/aggregate.h"
#include "promql/metricsql.h"
#include "promql/parser.h"
#include "promql/type_check.h"

namespace precis::promql::metricsql {
namespace {

using Kind = Node::Kind;

// Each reads the samples in its window and no others. The flag says whether it keeps the metric's name.
constexpr auto kWindowFunctions = std::to_array<std::pair<std::string_view, bool>>({
    {"sum_over_time", false},
    {"count_over_time", false},
    {"present_over_time", false},
    {"avg_over_time", true},
    {"min_over_time", true},
    {"max_over_time", true},
    {"last_over_time", true},
    {"quantile_over_time", true},
});

[[noreturn]] void beyond(const std::string& what) {
  fail(ErrorCode::Unsupported, "only VictoriaMetrics evaluates " + what);
}

Expr typed(Expr expr) {
  const Result<Type> type = check_types(expr);
  if (!type) beyond("such arguments");
  expr.type = *type;
  return expr;
}

Expr window(const Node& node, const Dialect& dialect) {
  const bool is_fixed = node.kind == Kind::Rollup && node.window && node.window->steps == 0 && node.offset.steps == 0;
  if (!is_fixed || node.window->at(0) <= 0) beyond("a window that follows the step");
  if (node.is_subquery || node.args.size() != 1 || node.args[0].alternatives.size() != 1) {
    beyond("a subquery, @ or a selector with `or`");
  }
  Matchers matchers = node.args[0].alternatives[0];
  for (Matcher& one : matchers) {
    if (!is_plain_label_name(one.name) || one.name == "__graphite__" || !is_supported_label(one.name, one.value)) {
      beyond("a filter on this label");
    }
    if (one.kind >= Matcher::Kind::Regex) one.regex = compile_regex(one.value, dialect);
  }
  if (metric_name(matchers).empty()) beyond("a selector with no metric's name");
  std::ranges::sort(matchers, {}, [](const Matcher& one) { return std::tie(one.name, one.kind, one.value); });
  return typed({.node = Selector{std::move(matchers), node.window->at(0), {.offset = node.offset.at(0)}}});
}

Expr call(const Node& node, const Dialect& dialect) {
  const bool is_median = node.text == "median_over_time";
  const std::string_view name = is_median ? "quantile_over_time" : std::string_view(node.text);
  const auto* known = std::ranges::find(kWindowFunctions, name, &std::pair<std::string_view, bool>::first);
  if (known == kWindowFunctions.end() || node.args.empty()) beyond(node.text + "()");
  Expr expr{.node = Call{find_function(name), known->second || node.keeps_names}};
  if (is_median) expr.args.push_back(typed({.node = Number{0.5}}));
  for (const Node& rank : std::span(node.args).first(node.args.size() - 1)) {
    if (rank.kind != Kind::Number || !is_valid_rank(rank.number)) beyond("such a parameter");
    expr.args.push_back(typed({.node = Number{rank.number}}));
  }
  expr.args.push_back(window(node.args.back(), dialect));
  return typed(std::move(expr));
}

template <class Enum, std::size_t Count>
Enum named(const std::string& name, const std::array<std::string_view, Count>& names, Enum last_allowed) {
  const auto index = std::ranges::find(names, name) - names.begin();
  if (index > std::to_underlying(last_allowed)) beyond(name);
  return static_cast<Enum>(index);
}

Expr translate(const Node& node, const Dialect& dialect) {
  if (node.kind == Kind::Number) return typed({.node = Number{node.number}});
  if (node.kind == Kind::Call) return call(node, dialect);
  if (node.kind != Kind::Aggregate && node.kind != Kind::Binary) beyond("a selector with no function of its window");
  if (node.has_limit || node.keeps_names || node.joins || node.returns_bool ||
      (node.grouping && (node.kind == Kind::Binary || node.grouping->keeps(kMetricName)))) {
    beyond("the modifiers of " + node.text);
  }
  Expr expr{.node = Number{0}};
  if (node.kind == Kind::Aggregate) {
    expr.node = Aggregate{named(node.text, kAggregatorNames, Aggregator::Max), node.grouping.value_or(Grouping{})};
  } else {
    expr.node = Binary{.op = named(node.text, kOperatorNames, Operator::Divide)};
  }
  for (const Node& argument : node.args) expr.args.push_back(translate(argument, dialect));
  return typed(std::move(expr));
}

// VictoriaMetrics takes a lone series with no labels for a scalar, which matches every series.
void refuse_uneven_operands(const Expr& expr) {
  const auto grouping_of = [](const Expr& operand) {
    const Expr* found = operand.find([](const Expr& node) { return node.as<Aggregate>() != nullptr; });
    const Grouping grouping = found != nullptr ? found->get<Aggregate>().grouping : Grouping{Grouping::Kind::Except};
    return std::pair(grouping.kind, grouping.names);
  };
  const Expr* uneven = expr.find([&](const Expr& node) {
    return node.as<Binary>() != nullptr && node.args[0].type == Type::Vector && node.args[1].type == Type::Vector &&
           grouping_of(node.args[0]) != grouping_of(node.args[1]);
  });
  if (uneven != nullptr) beyond("arithmetic on series that are grouped differently");
}

}  // namespace

Dialect dialect() { return {.mean = MeanMethod::Unknown, .takes_lookback_delta = false, .is_metricsql = true}; }

Expr exact_subset(std::string_view query, const Dialect& dialect) {
  Expr expr = translate(value_or_fail(parse(query)), dialect);
  if (expr.type != Type::Vector) beyond("a constant");
  refuse_uneven_operands(expr);
  number_nodes(expr);
  return expr;
}

}  // namespace precis::promql::metricsql
