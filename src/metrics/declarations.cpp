#include "metrics/declarations.h"

#include <algorithm>

#include "planner/plan.h"
#include "promql/accuracy.h"
#include "promql/lower.h"
#include "promql/metricsql_lower.h"
#include "promql/metricsql_subset.h"
#include "promql/parser.h"
#include "promql/printer.h"

namespace precis::metrics {
namespace {

// Both sides are read in one dialect, since the default step of a subquery is not known at start-up.
Result<promql::Expr> parse_leniently(const std::string& text) { return promql::parse(text, promql::lenient_dialect()); }

Result<promql::Expr> parse_exact_metricsql(const std::string& text) {
  return promql::parse(text, promql::metricsql::dialect());
}

// What a query is found by, in each language that it can be read in.
std::vector<std::string> meanings_of(const std::string& text) {
  std::vector<std::string> meanings;
  for (const Result<promql::Expr>& expr : {parse_leniently(text), parse_exact_metricsql(text)}) {
    if (expr) meanings.push_back(promql::print(*expr));
  }
  return meanings;
}

std::vector<planner::Demand> demands_of(const planner::WorkloadQuery& declared,
                                        const summary::AccuracyTarget& accuracy) {
  const bool is_promql = declared.language == planner::Language::PromQL;
  const Result<promql::Expr> expr = is_promql ? parse_leniently(declared.text) : parse_exact_metricsql(declared.text);
  if (!is_promql && !(expr && is_worth_exporting(declared.step, accuracy, declared.pin))) {
    return promql::metricsql::lower_delegated(declared.text, declared.range, declared.step);
  }
  return promql::lower(value_or_fail(expr), declared.range, declared.step, accuracy, promql::lenient_dialect()).demands;
}

}  // namespace

planner::Query lower_declared(const planner::WorkloadQuery& declared, const planner::Facts& facts) {
  planner::Query query = declared.to_query();
  const auto stated = promql::accuracy_in_comment(declared.text);
  if (!stated) declared.refuse(stated.error().message);
  query.accuracy = stated->value_or(query.accuracy);
  auto demands = attempt([&] { return demands_of(declared, query.accuracy); });
  if (!demands && (demands.error().code != ErrorCode::Unsupported || declared.pin.any())) {
    declared.refuse(demands.error().message);
  }
  if (!demands) {
    query.why_no_demands = demands.error().message;
    return query;
  }
  query.demands = *std::move(demands);
  if (const Result<void> fits = planner::check_pin(query, facts); !fits) declared.refuse(fits.error().message);
  return query;
}

Declarations::Declarations(planner::Workload declared) : workload_(std::move(declared)) {
  for (std::size_t index = 0; index < workload_.queries.size(); ++index) {
    planner::WorkloadQuery& query = workload_.queries[index];
    if (query.language == planner::Language::Sql) continue;
    const planner::Query& lowered = queries_.emplace_back(&query, lower_declared(query, workload_.facts)).second;
    query.accuracy = lowered.accuracy;
    for (std::string& meaning : meanings_of(query.text)) by_expression_.emplace(std::move(meaning), index);
  }
}

const planner::WorkloadQuery* Declarations::find(const std::string& text, Millis step) const {
  if (by_expression_.empty()) return nullptr;
  const planner::WorkloadQuery* found = nullptr;
  for (const std::string& meaning : meanings_of(text)) {
    const auto [first, last] = by_expression_.equal_range(meaning);
    for (auto entry = first; entry != last; ++entry) {
      const planner::WorkloadQuery& declared = workload_.queries[entry->second];
      if (declared.step == step) return &declared;
      if (declared.step != 0 && step != 0 && (found == nullptr || declared.accuracy.is_exact())) found = &declared;
    }
  }
  return found;
}

void CurrentDeclarations::replace(std::unique_ptr<const Declarations> next) {
  constexpr auto kLongestUse = std::chrono::hours(1);
  while (by_start_.size() > 1 && Clock::now() > by_start_[1].first + kLongestUse) by_start_.pop_front();
  current_ = by_start_.emplace_back(Clock::now(), std::move(next)).second.get();
}

}  // namespace precis::metrics
