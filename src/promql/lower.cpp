#include "promql/lower.h"

#include <ranges>

#include "promql/accuracy.h"
#include "promql/inputs.h"
#include "promql/printer.h"

namespace precis::promql {
namespace {

using Id = FunctionId;

bool names_source(const Matcher& matcher, const Selector& selector) {
  return matcher.name == kMetricName && !metric_name(selector.matchers).empty();
}

std::optional<planner::Keys> keys_of(const Aggregate& aggregate) {
  if (aggregate.grouping.kind != Grouping::Kind::Only) return std::nullopt;
  planner::Keys keys = aggregate.grouping.names;
  keys.erase(std::ranges::unique(keys).begin(), keys.end());
  return keys;
}

// A sum of sums or of counts, a least of leasts, or a greatest of greatests.
bool continues_merge(const Aggregate& aggregate, const Expr& call) {
  if (aggregate.grouping.kind != Grouping::Kind::Only || aggregate.grouping.keeps(kMetricName)) return false;
  return (aggregate.op == Aggregator::Sum && (call.calls(Id::SumOverTime) || call.calls(Id::CountOverTime))) ||
         (aggregate.op == Aggregator::Min && call.calls(Id::MinOverTime)) ||
         (aggregate.op == Aggregator::Max && call.calls(Id::MaxOverTime));
}

class Lowering {
 public:
  Lowering(const Expr& root, const summary::AccuracyTarget& target, const Dialect& dialect)
      : dialect_(dialect), sites_(estimate_sites(root, target)) {}

  // `context` is what the operators above have settled so far.
  void collect(const Expr& expr, planner::Demand context) {
    if (const Shift* shift = expr.shift()) context.offset += shift->offset;
    if (expr.as<Selector>() != nullptr) return add_selector(expr, std::move(context));
    if (const auto* subquery = expr.as<Subquery>()) {
      context.range += subquery->range;
      context.step = subquery->step;
      context.grouping.reset();
    }
    if (const auto* aggregate = expr.as<Aggregate>(); aggregate != nullptr && !is_ranking(aggregate->op)) {
      if (const auto keys = keys_of(*aggregate)) context.grouping = keys;
    }
    path_.push_back(&expr);
    for (const Expr& argument : expr.args) collect(argument, context);
    path_.pop_back();
  }

  Lowered finish(Millis range, Millis step) && {
    for (const EstimateSite& site : sites_) {
      if (site.node->as<Aggregate>() != nullptr) add_aggregate(site, range, step);
      const Expr* own = site.node->as<Aggregate>() != nullptr ? site.node : &site.node->args.back();
      planner::Demand& demand = *(lowered_.demands.begin() +
                                  (std::ranges::find(lowered_.nodes, own, &DemandNodes::own) - lowered_.nodes.begin()));
      demand.measures.front().accuracy = site.target;
      demand.estimates_in_query = static_cast<double>(sites_.size());
      demand.feeds_aggregate = site.feeds_aggregate;
    }
    return std::move(lowered_);
  }

 private:
  // A sketch takes the place of its own aggregate, and perhaps of the one below it. Totals by key have the same shape
  // either way, so they can be shared either way.
  bool may_be_estimated(const Expr& aggregate) const {
    return std::ranges::any_of(sites_, [&](const EstimateSite& site) {
      const bool absorbs = !std::holds_alternative<summary::intent::Quantile>(site.intent);
      if (site.node == &aggregate) return !std::holds_alternative<summary::intent::TotalByKey>(site.intent);
      return absorbs && &site.node->args.back() == &aggregate;
    });
  }

  void add_selector(const Expr& expr, planner::Demand demand) {
    const auto& selector = expr.get<Selector>();
    demand.source = metric_name(selector.matchers);
    for (const Matcher& matcher : selector.matchers) {
      if (names_source(matcher, selector)) continue;
      demand.filter.push_back({print(matcher), matcher.only_upstream_can_match() ? "" : matcher.name,
                               matcher.kind == Matcher::Kind::Equal && !matcher.value.empty()});
    }
    std::ranges::sort(demand.filter);
    demand.filter.erase(std::ranges::unique(demand.filter).begin(), demand.filter.end());
    demand.is_instant = selector.range == 0;
    demand.window = selector.depth(dialect_);

    // Climbs through the function, the aggregate and the ranking that have no other input.
    auto above = path_.rbegin();
    const Expr* top = &expr;
    const auto climb = [&](auto test) {
      if (above == path_.rend() || !test(**above)) return false;
      top = *above++;
      return true;
    };
    const auto aggregates_top = [&](const Expr& node, bool ranks) {
      return node.as<Aggregate>() != nullptr && is_ranking(node.get<Aggregate>().op) == ranks &&
             &node.args.back() == top && !may_be_estimated(node);
    };
    const bool is_called = !demand.is_instant && climb([](const Expr& node) { return node.as<Call>() != nullptr; });
    demand.measures.push_back({demand.is_instant
                                   ? summary::intent::Newest{}
                                   : (is_called ? top->get<Call>().function->intent : summary::Intent{})});
    DemandNodes nodes{&expr};
    const Expr* call = top;
    if (climb([&](const Expr& node) { return aggregates_top(node, false); })) {
      nodes.aggregate = top;
      demand.merges_across_series = !demand.source.empty() && continues_merge(top->get<Aggregate>(), *call);
      // An accumulator for each group leaves a sketch nothing to save.
      std::erase_if(sites_, [&](const EstimateSite& site) { return site.node == top && demand.merges_across_series; });
    }
    const bool ranks = climb([&](const Expr& node) {
      const auto* places = aggregates_top(node, true) ? node.args.front().as<Number>() : nullptr;
      return places != nullptr && places->value >= 1 && places->value < 1e9;
    });
    if (ranks) demand.places = top->args.front().get<Number>().value;

    // On a grid, the steps of anything but an aggregate or the whole expression are too many to keep.
    const bool tops_grid = above == path_.rend() || (*above)->as<Subquery>() != nullptr;
    const bool is_small = ranks || nodes.aggregate != nullptr;
    const auto reads_more = [&](const Expr& node) { return node.as<Selector>() != nullptr && &node != &expr; };
    if ((demand.step == 0 ? top != &expr : is_small || tops_grid) && !depends_on_request(*top) &&
        top->find(reads_more) == nullptr) {
      nodes.result = top;
      demand.result = ranks ? print_ranking(*top) : print(*top);
    }
    lowered_.demands.push_back(std::move(demand));
    lowered_.nodes.push_back(nodes);
  }

  // Without its number of places.
  static std::string print_ranking(Expr ranking) {
    ranking.args.erase(ranking.args.begin());
    return print(ranking);
  }

  void add_aggregate(const EstimateSite& site, Millis range, Millis step) {
    const auto& how = site.node->get<Aggregate>();
    planner::Demand demand{.kind = planner::SourceKind::Results,
                           .grouping = keys_of(how),
                           .measures = {{site.intent}},
                           .range = range,
                           .step = step};
    const auto* inner = site.node->args.back().as<Aggregate>();
    const bool absorbs =
        inner != nullptr && (inner->op == Aggregator::Sum || inner->op == Aggregator::Count) &&
        (how.op == Aggregator::Topk || std::holds_alternative<summary::intent::DistinctCount>(site.intent));
    if (absorbs) demand.measures.front().counted = keys_of(*inner).value_or(planner::Keys());
    const auto* places = site.node->args.front().as<Number>();
    if (how.op == Aggregator::Topk)
      demand.places = places != nullptr && places->value > 1 ? std::min(places->value, 1e9) : 1;
    for (std::size_t index = 0; index < lowered_.nodes.size(); ++index) {
      const auto is_it = [&](const Expr& node) { return &node == lowered_.nodes[index].own; };
      if (site.node->args.back().find(is_it) != nullptr) demand.inputs.push_back(index);
    }
    lowered_.demands.push_back(std::move(demand));
    lowered_.nodes.push_back({site.node});
  }

  const Dialect& dialect_;
  std::vector<EstimateSite> sites_;
  std::vector<const Expr*> path_;  // From the root to the parent of the node at hand.
  Lowered lowered_;
};

}  // namespace

Lowered lower(const Expr& expr, Millis range, Millis step, const summary::AccuracyTarget& target,
              const Dialect& dialect) {
  Lowering lowering(expr, target, dialect);
  lowering.collect(expr, {.range = range, .step = step});
  return std::move(lowering).finish(range, step);
}

Matchers matchers_within(const Selector& selector, const std::vector<planner::Condition>& filter) {
  Matchers applied = selector.matchers;
  std::erase_if(applied, [&](const Matcher& matcher) {
    return !names_source(matcher, selector) &&
           !std::ranges::contains(filter, print(matcher), &planner::Condition::text);
  });
  return applied;
}

}  // namespace precis::promql
