#include "promql/lower.h"

#include "promql/accuracy.h"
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
void collect(const Expr& expr, planner::Demand context, const Dialect& dialect, Lowered& lowered) {
  if (const Shift* shift = expr.shift()) context.offset += shift->offset;
  if (const auto* selector = expr.as<Selector>()) {
    finish(context, *selector, dialect);
    lowered.demands.push_back(std::move(context));
    lowered.nodes.push_back(&expr);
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
    collect(argument, context, dialect, lowered);
  }
}

}  // namespace

Lowered lower(const Expr& expr, Millis range, Millis step, const summary::AccuracyTarget& target,
              const Dialect& dialect) {
  Lowered lowered;
  collect(expr, {.source = "", .range = range, .step = step}, dialect, lowered);
  const std::vector<EstimateSite> sites = estimate_sites(expr, target);
  for (const EstimateSite& site : sites) {
    if (site.node->as<Aggregate>() != nullptr) {
      lowered.demands.push_back({.source = "", .intent = site.intent, .range = range, .step = step});
      lowered.nodes.push_back(site.node);
    }
    const Expr* own = site.node->as<Aggregate>() != nullptr ? site.node : &site.node->args.back();
    planner::Demand& demand =
        *(lowered.demands.begin() + (std::ranges::find(lowered.nodes, own) - lowered.nodes.begin()));
    demand.accuracy = site.target;
    demand.estimates_in_query = static_cast<double>(sites.size());
    demand.feeds_aggregate = site.feeds_aggregate;
  }
  return lowered;
}

}  // namespace precis::promql
