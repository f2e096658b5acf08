#include "promql/stitching.h"

#include "promql/metricsql.h"
#include "promql/metricsql_functions.h"
#include "promql/metricsql_recipe.h"

namespace precis::promql {
namespace {

using metricsql::Node;

constexpr auto kBeyondTheEngine = std::to_array<std::string_view>(
    {"histogram_quantiles", "info", "limit_ratio", "sort_by_label", "sort_by_label_desc", "start_timestamp",
     "ts_of_first_over_time", "ts_of_last_over_time", "ts_of_max_over_time", "ts_of_min_over_time"});

[[noreturn]] void unstitchable(const std::string& what) {
  fail(ErrorCode::Unsupported, "the steps of " + what + " may depend on the whole range");
}

bool is_constant(const Node& node) {
  return node.kind <= Node::Kind::String ||
         (node.kind == Node::Kind::Binary && std::ranges::all_of(node.args, is_constant));
}

// One series with no labels, whose absence is as good as a series of gaps.
bool is_one_total(const Node& node) {
  if (node.kind == Node::Kind::Aggregate) return !node.grouping && node.args.size() == 1;
  const bool passes_on = node.kind == Node::Kind::Binary || (node.kind == Node::Kind::Call && node.text == "vector");
  return node.kind <= Node::Kind::Duration || (passes_on && std::ranges::all_of(node.args, is_one_total));
}

// VictoriaMetrics holds a series for the whole range once it has one point, and these operators tell a gap in it from
// no series at all.
void check_metricsql(const Node& node) {
  if (node.kind == Node::Kind::Call || node.kind == Node::Kind::Aggregate) {
    const bool of_total = node.text == "scalar" && std::ranges::all_of(node.args, is_one_total);
    if (!metricsql::works_step_by_step(node.text) && !of_total) unstitchable(node.text + "()");
    if (node.has_limit) unstitchable("an aggregate with a limit");
  }
  if (node.kind != Node::Kind::Binary) return;
  const bool sees_gaps = node.text == "default" ? !is_one_total(node)
                                                : (node.text == "!=" || node.text == "^" || node.returns_bool) &&
                                                      !is_constant(node.args[1]);
  if (sees_gaps) unstitchable("this " + node.text);
}

void check_promql(const Node& node, Evaluator evaluator) {
  const bool relabels = node.kind == Node::Kind::Call && (node.text == "label_replace" || node.text == "label_join");
  const bool mixes_names = node.kind == Node::Kind::Selector && metric_name(node.alternatives[0]).empty();
  // Most versions refuse a range in which two series end up with the same labels, even at different steps.
  if (evaluator == Evaluator::Prometheus && (relabels || mixes_names)) unstitchable("series whose labels may collide");
  if (node.kind != Node::Kind::Call && node.kind != Node::Kind::Aggregate) return;
  const Function* function = find_function(node.text);
  const bool reads_range = node.text == "start" || node.text == "end" || node.text == "range";
  // A ranking breaks ties by the order of the series, which differs between the head and the blocks.
  const bool aggregates =
      std::ranges::contains(kAggregatorNames, node.text) && node.text != "topk" && node.text != "bottomk";
  if (reads_range || (function == nullptr && !aggregates && !std::ranges::contains(kBeyondTheEngine, node.text))) {
    unstitchable(node.text + "()");
  }
  if (node.kind == Node::Kind::Aggregate && node.args.size() > 1 && !is_constant(node.args[0])) {
    unstitchable("a parameter that varies by step");
  }
}

Millis lead_of(const Node& node, Millis step, Evaluator evaluator) {
  evaluator == Evaluator::VictoriaMetrics ? check_metricsql(node) : check_promql(node, evaluator);
  if (node.kind == Node::Kind::Rollup && node.args.size() > 1) unstitchable("a selector with @");
  const Millis inner_step = node.step ? node.step->at(step) : step;
  Millis lead = 0;
  for (const Node& argument : node.args)
    lead = std::max(lead, lead_of(argument, std::max(step, inner_step), evaluator));
  return std::max<Millis>(lead - node.offset.at(step), 0);
}

}  // namespace

Result<Millis> stitchable_lead(std::string_view query, Millis step, Evaluator evaluator) {
  return attempt([&] {
    const Node root = value_or_fail(metricsql::parse(query));
    if (evaluator == Evaluator::VictoriaMetrics && calls_histogram_quantile(root) &&
        !metricsql::Recipe::of(root, step, metricsql::Recipe::Dots::MatchAnything)) {
      unstitchable("this use of histogram_quantile()");
    }
    return lead_of(root, step, evaluator);
  });
}

}  // namespace precis::promql
