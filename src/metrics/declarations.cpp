#include "metrics/declarations.h"

#include <fmt/format.h>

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

Declarations::Declarations(planner::Workload declared) : workload_(std::move(declared)) {
  for (std::size_t index = 0; index < workload_.queries.size(); ++index) {
    planner::WorkloadQuery& query = workload_.queries[index];
    const auto refuse = [&](std::string_view cause) {
      fail(ErrorCode::InvalidArgument, fmt::format("line {}: query '{}': {}", query.line, query.name, cause));
    };
    if (query.language != planner::Language::PromQL) refuse("precis serves PromQL only");
    const Result<promql::Expr> expr = parse_leniently(query.text);
    // A query that precis cannot evaluate is still valid, and is forwarded.
    if (!expr && expr.error().code == ErrorCode::Unsupported && !query.pin.any()) continue;
    if (!expr) refuse(expr.error().message);
    const auto stated = promql::accuracy_in_comment(query.text);
    if (!stated) refuse(stated.error().message);
    query.accuracy = stated->value_or(query.accuracy);
    const Result<void> fits = planner::check_pin(
        {.demands = promql::lower(*expr, query.range, query.step, query.accuracy, {}).demands, .pin = query.pin});
    if (!fits) refuse(fits.error().message);
    by_expression_.emplace(promql::print(*expr), index);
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
