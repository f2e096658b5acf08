#include "metrics/declarations.h"

#include <algorithm>

#include "planner/plan.h"
#include "promql/accuracy.h"
#include "promql/lower.h"
#include "promql/parser.h"
#include "promql/printer.h"

namespace precis::metrics {
namespace {

// Both sides are read in one dialect, since the default step of a subquery is not known at start-up.
Result<promql::Expr> parse_leniently(const std::string& text) { return promql::parse(text, promql::lenient_dialect()); }

}  // namespace

planner::Query lower_declared(const planner::WorkloadQuery& declared, const planner::Facts& facts) {
  if (declared.language != planner::Language::PromQL) declared.refuse("there is no front end for MetricsQL");
  planner::Query query = declared.to_query();
  const Result<promql::Expr> expr = parse_leniently(declared.text);
  if (!expr && (expr.error().code != ErrorCode::Unsupported || declared.pin.any()))
    declared.refuse(expr.error().message);
  if (!expr) {
    query.why_no_demands = expr.error().message;
    return query;
  }
  const auto stated = promql::accuracy_in_comment(declared.text);
  if (!stated) declared.refuse(stated.error().message);
  query.accuracy = stated->value_or(query.accuracy);
  query.demands =
      promql::lower(*expr, declared.range, declared.step, query.accuracy, promql::lenient_dialect()).demands;
  if (const Result<void> fits = planner::check_pin(query, facts); !fits) declared.refuse(fits.error().message);
  return query;
}

Declarations::Declarations(planner::Workload declared) : workload_(std::move(declared)) {
  for (std::size_t index = 0; index < workload_.queries.size(); ++index) {
    planner::WorkloadQuery& query = workload_.queries[index];
    if (query.language == planner::Language::Sql) continue;
    const planner::Query& lowered = queries_.emplace_back(&query, lower_declared(query, workload_.facts)).second;
    const auto is_pushed = [&](const planner::Demand& demand) { return workload_.facts.source(demand.source).pushed; };
    if (!workload_.deployment.raw_data_retained || std::ranges::any_of(lowered.demands, is_pushed)) {
      query.refuse(
          "precis reads every metric from the upstream, so 'raw_data_retained' must be true and 'pushed' false");
    }
    query.accuracy = lowered.accuracy;
    if (const auto expr = parse_leniently(query.text)) by_expression_.emplace(promql::print(*expr), index);
  }
}

const planner::WorkloadQuery* Declarations::find(const CompiledQuery& query, Millis step) const {
  if (by_expression_.empty()) return nullptr;
  const auto [first, last] = by_expression_.equal_range(
      parse_leniently(query.text).transform([](const promql::Expr& expr) { return promql::print(expr); }).value_or(""));
  const planner::WorkloadQuery* found = nullptr;
  for (auto entry = first; entry != last; ++entry) {
    const planner::WorkloadQuery& declared = workload_.queries[entry->second];
    if (declared.step == step) return &declared;
    if (declared.step != 0 && step != 0 && (found == nullptr || declared.accuracy.is_exact())) found = &declared;
  }
  return found;
}

}  // namespace precis::metrics
