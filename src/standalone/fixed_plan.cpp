#include "standalone/fixed_plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "base/archive.h"
#include "planner/report.h"
#include "promql/inputs.h"
#include "promql/printer.h"

namespace precis::standalone {
namespace {

using metrics::Planned;
using planner::Materialization;

// A query may be asked for a time this far behind the newest sample, or further if samples may be later than that.
constexpr Millis kLeastMargin = 15 * kMinute;

std::shared_ptr<const Planned> planned(const metrics::CompiledQuery& compiled, metrics::Times times,
                                       planner::Query query, const planner::Facts& facts, auto choose) {
  const Millis range = times.end - times.start;
  promql::Lowered parts = promql::lower(compiled.expr, range, times.step, query.accuracy, compiled.profile->dialect);
  query.demands = std::move(parts.demands);
  planner::QueryPlan plan = choose(query.demands, parts.nodes);
  return std::make_shared<const Planned>(compiled, std::move(query), std::move(parts.nodes), range, std::move(plan),
                                         facts, true);
}

std::shared_ptr<const Planned> planned_as(const metrics::CompiledQuery& compiled, metrics::Times times,
                                          const planner::WorkloadQuery& declared, const planner::QueryPlan& plan,
                                          const planner::Facts& facts) {
  return planned(compiled, times, declared.to_query(), facts, [&](const auto&...) { return plan; });
}

// An instant selector needs the stale markers, which no pane has.
bool reads_panes(const planner::Demand& demand, const planner::Choice& choice) {
  return choice.pane != 0 && choice.materialization == Materialization::Ingestion && !demand.is_instant;
}

}  // namespace

FixedPlan::FixedPlan(planner::Workload workload, const PastPlans& past, Millis allowed_lateness,
                     std::uint64_t memory_limit)
    : declarations_(std::move(workload)),
      deployment_(declarations_.workload().deployment),
      facts_(declarations_.workload().facts) {
  deployment_.memory_limit = static_cast<double>(memory_limit);
  facts_.is_live = true;
  for (const auto& [declared, query] : declarations_.queries()) {
    if (declared->language != planner::Language::PromQL) declared->refuse("MetricsQL needs an --upstream");
    if (!query.why_no_demands.empty())
      declared->refuse("with no --upstream, nothing can answer it: " + query.why_no_demands);
    for (const planner::Demand& demand : query.demands) facts_.sources[demand.source].pushed = true;
    queries_.push_back(query);
  }
  planner::Plan plan = search(past, {});
  for (auto [declared, chosen] : std::views::zip(declarations_.queries() | std::views::keys, plan.queries)) {
    const std::string key = key_of(*declared);
    const planner::QueryPlan& part = parts_.emplace(key, past.contains(key) ? past.at(key) : chosen).first->second;
    const Result<void> added =
        attempt([&] { add_retentions(*declared, part, std::max(allowed_lateness, kLeastMargin)); });
    if (!added) declared->refuse(added.error().message);
  }
}

std::string FixedPlan::key_of(const planner::WorkloadQuery& query) const {
  std::string key;
  const auto gather = [&](std::string_view piece) { key += piece; };
  ArchiveWriter archive(gather);
  archive(query.text, query.every, query.range, query.step, query.accuracy, query.pin, deployment_.raw_data_retained);
  // A sketch is sized for a number of series.
  for (const auto& [name, source] : facts_.sources) {
    if (!query.accuracy.is_exact() && query.text.contains(name)) archive(source.volume.series);
  }
  archive.flush();
  return key;
}

planner::Plan FixedPlan::search(const PastPlans& running, planner::PlanOptions options) const {
  std::vector<const planner::QueryPlan*> ways;
  for (const planner::WorkloadQuery* declared : declarations_.queries() | std::views::keys) {
    const auto found = running.find(key_of(*declared));
    ways.push_back(found == running.end() ? nullptr : &found->second);
  }
  options.best_effort = true;
  options.running = ways;
  options.running_share = 0;
  return value_or_fail(planner::plan(queries_, facts_, deployment_, options));
}

std::string FixedPlan::report() const { return report_json(queries_, search(parts_, {.explain = true})); }

void FixedPlan::add_retentions(const planner::WorkloadQuery& declared, const planner::QueryPlan& plan, Millis margin) {
  const metrics::Times times{0, declared.range, declared.step};
  const metrics::CompiledQuery compiled(declared.text, times.is_range(), std::make_shared<const metrics::Profile>(),
                                        metrics::QueryRequest{declared.text, times}.setting());
  const std::shared_ptr<const Planned> way = planned_as(compiled, times, declared, plan, facts_);
  const auto inputs = promql::inputs_of(compiled.expr, {times.start, times.end}, compiled.profile->dialect);
  for (const auto [index, read] : std::views::enumerate(way->reads)) {
    const planner::Demand& demand = way->query.demands[static_cast<std::size_t>(index)];
    const planner::Choice& choice = way->choice(static_cast<std::size_t>(index));
    const promql::Input& input = inputs[static_cast<std::size_t>(index)];
    if (input.anchored && !promql::depends_on_request(compiled.expr)) {
      fail(ErrorCode::Unsupported, "with no --upstream, samples are not kept for a fixed time after '@'");
    }
    if (!std::ranges::contains(retentions_, read.key, &Retention::selector)) retentions_.push_back({read.key});
    Retention& kept = *std::ranges::find(retentions_, read.key, &Retention::selector);
    const Millis reach = std::max<Millis>(times.end - input.at({times.start, times.end}).from + 1, 0) + margin +
                         declared.every.value_or(0);
    kept.reach = std::max(kept.reach, reach);
    if (deployment_.raw_data_retained || !reads_panes(demand, choice)) kept.raw_reach = std::max(kept.raw_reach, reach);
    if (reads_panes(demand, choice) &&
        !std::ranges::contains(kept.panes, metrics::Panes::key_of(choice), metrics::Panes::key_of)) {
      kept.panes.push_back(choice);
    }
    ways_.emplace(demand.source, choice);
  }
}

std::shared_ptr<const Planned> FixedPlan::declared(const metrics::CompiledQuery& query,
                                                   const metrics::QueryRequest& request) const {
  const planner::WorkloadQuery* found = declarations_.find(request.query, request.times.step);
  if (found == nullptr) return nullptr;
  // An alert is approximate only if its own text asks for that.
  const auto accuracy =
      request.accuracy.value_or(request.is_alert ? summary::AccuracyTarget::exact() : found->accuracy);
  return accuracy == found->accuracy ? planned_as(query, request.times, *found, parts_.at(key_of(*found)), facts_)
                                     : nullptr;
}

planner::Choice FixedPlan::borrow(const planner::Demand& demand, const promql::Expr& selector) const {
  const auto can_narrow = [&](const planner::Choice& way) {
    return std::ranges::includes(demand.filter, way.filter) &&
           std::ranges::all_of(demand.filter, [&](const planner::Condition& condition) {
             return !condition.key.empty() || std::ranges::contains(way.filter, condition);
           });
  };
  std::optional<planner::Choice> found;
  Millis longest = -1;
  const auto [first, last] = ways_.equal_range(demand.source);
  for (const planner::Choice& way :
       std::ranges::subrange(first, last) | std::views::values | std::views::filter(can_narrow)) {
    const std::string key = promql::print(promql::matchers_within(selector.get<promql::Selector>(), way.filter));
    const auto kept = std::ranges::find(retentions_, key, &Retention::selector);
    if (kept == retentions_.end()) continue;
    const bool has_panes = reads_panes(demand, way) && !way.keys && !way.forms.front().sketch &&
                           way.forms.front().family == summary::exact_family(demand.measure().intent);
    const Millis reach = has_panes ? kept->reach + 1 : kept->raw_reach;
    if (reach <= longest) continue;
    longest = reach;
    found = has_panes ? way : planner::Choice{.filter = way.filter};
  }
  if (found) return *found;
  fail(ErrorCode::Unsupported, fmt::format("the query is outside the plan: no query of the workload keeps all of {}",
                                           promql::print(selector.get<promql::Selector>().matchers)));
}

std::shared_ptr<const Planned> FixedPlan::borrowed(const metrics::CompiledQuery& query, metrics::Times times) const {
  return planned(query, times, {}, facts_, [&](const auto& demands, const auto& nodes) {
    planner::QueryPlan plan;
    for (const auto [demand, node] : std::views::zip(demands, nodes))
      plan.demands.push_back({borrow(demand, *node.own)});
    return plan;
  });
}

}  // namespace precis::standalone
