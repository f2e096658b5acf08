#include "promql/lower.h"

#include "promql/printer.h"

namespace precis::promql {
namespace {

void finish(planner::Demand& demand, const Selector& selector, const Dialect& dialect) {
  demand.source = metric_name(selector.matchers);
  for (const Matcher& matcher : selector.matchers) {
    if (matcher.name != kMetricName || demand.source.empty()) demand.filter.push_back(print(matcher));
  }
  demand.window = selector.range == 0 ? dialect.lookback : selector.range;
}

// `context` is what the operators above have settled so far.
void collect(const Expr& expr, planner::Demand context, const Dialect& dialect, std::vector<planner::Demand>& demands) {
  if (const Shift* shift = expr.shift()) context.offset += shift->offset;
  if (const auto* selector = expr.as<Selector>()) {
    finish(context, *selector, dialect);
    demands.push_back(std::move(context));
    return;
  }
  if (const auto* subquery = expr.as<Subquery>()) {
    context.range += subquery->range;
    context.step = subquery->step;
    context.grouping.reset();
  }
  if (const auto* aggregate = expr.as<Aggregate>();
      aggregate != nullptr && !is_ranking(aggregate->op) && aggregate->grouping.kind == Grouping::Kind::Only) {
    context.grouping = aggregate->grouping.names;
  }
  for (const Expr& argument : expr.args) {
    const bool is_window = argument.type == Type::Matrix && expr.as<Call>() != nullptr;
    context.intent = is_window ? expr.get<Call>().function->intent : summary::Intent{};
    collect(argument, context, dialect, demands);
  }
}

}  // namespace

std::vector<planner::Demand> lower(const Expr& expr, Millis range, Millis step, const Dialect& dialect) {
  std::vector<planner::Demand> demands;
  collect(expr, {.source = "", .range = range, .step = step}, dialect, demands);
  return demands;
}

}  // namespace precis::promql
