#include "promql/metricsql_lower.h"

#include <fmt/format.h>

#include "promql/lower.h"
#include "promql/metricsql.h"
#include "promql/metricsql_functions.h"
#include "promql/stitching.h"

namespace precis::promql::metricsql {
namespace {

using Kind = Node::Kind;

// What the operators above a node have settled.
struct Context {
  Millis window = 0;
  Millis offset = 0;
  std::optional<planner::Keys> grouping{};
};

void collect(const Node& node, Context context, Millis range, Millis step, std::vector<planner::Demand>& demands) {
  if (node.kind == Kind::Call && !is_known(node.text)) {
    fail(ErrorCode::InvalidArgument, fmt::format("MetricsQL has no function {}()", node.text));
  }
  if (node.kind == Kind::Aggregate && !context.grouping &&
      (!node.grouping || node.grouping->kind == Grouping::Kind::Only)) {
    context.grouping = node.grouping.value_or(Grouping{}).names;
  }
  if (node.kind == Kind::Rollup) {
    context.window += node.window.value_or(Span{}).at(step);
    context.offset += node.offset.at(step);
  }
  for (const Matchers& matchers : node.alternatives) {
    // A window that is left out is the step.
    const Selector selector{
        matchers, context.window > 0 ? context.window : std::max<Millis>(step, 1), {.offset = context.offset}};
    demands.append_range(lower({.node = selector, .type = Type::Matrix}, range, step, {}, {}).demands);
    demands.back().grouping = context.grouping;
  }
  for (const Node& argument : node.args) collect(argument, context, range, step, demands);
}

}  // namespace

std::vector<planner::Demand> lower_delegated(std::string_view query, Millis range, Millis step) {
  std::vector<planner::Demand> demands;
  collect(value_or_fail(parse(query)), {}, range, step, demands);
  if (step == 0) fail(ErrorCode::Unsupported, "only VictoriaMetrics evaluates it, and an instant has no steps to keep");
  value_or_fail(stitchable_lead(query, step, Evaluator::VictoriaMetrics));
  // The steps are those of the whole query, which no other shares.
  for (std::size_t index = 0; index < demands.size(); ++index)
    demands[index].result = fmt::format("{} # {}", query, index + 1);
  return demands;
}

}  // namespace precis::promql::metricsql
