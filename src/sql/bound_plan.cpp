#include "sql/bound_plan.h"

#include <duckdb/planner/expression/list.hpp>
#include <duckdb/planner/expression_iterator.hpp>
#include <duckdb/planner/operator/logical_get.hpp>

#include "tables/engine.h"

namespace precis::sql {
namespace {

using namespace duckdb;  // Nearly every name here is DuckDB's.
using Operator = LogicalOperatorType;

}  // namespace

std::string spoken(const LogicalOperator& op) {
  switch (op.type) {
    case Operator::LOGICAL_COMPARISON_JOIN:
    case Operator::LOGICAL_ANY_JOIN:
    case Operator::LOGICAL_ASOF_JOIN:
    case Operator::LOGICAL_DELIM_JOIN:
    case Operator::LOGICAL_CROSS_PRODUCT: return "a join or a subquery";
    case Operator::LOGICAL_AGGREGATE_AND_GROUP_BY: return "another aggregate";
    case Operator::LOGICAL_WINDOW: return "a window function";
    case Operator::LOGICAL_FILTER: return "HAVING, or another filter on aggregates";
    case Operator::LOGICAL_GET:
    case Operator::LOGICAL_DUMMY_SCAN:
    case Operator::LOGICAL_EXPRESSION_GET: return "something other than a table of precis";
    default: return LogicalOperatorToString(op.type);
  }
}

std::optional<std::string> table_of(const LogicalOperator& op) {
  if (op.type != Operator::LOGICAL_GET || op.Cast<LogicalGet>().function.name != tables::kTableFunction) return {};
  return op.Cast<LogicalGet>().parameters[0].ToString();
}

bool scans_memory(const LogicalOperator& op) {
  return op.type == Operator::LOGICAL_GET && op.Cast<LogicalGet>().function.name == "precis_rows";
}

void each_part(const Expression& expression, const std::function<void(const Expression&)>& visit) {
  visit(expression);
  ExpressionIterator::EnumerateChildren(expression, [&](const Expression& child) { each_part(child, visit); });
}

void each_expression(LogicalOperator& op, const std::function<void(const Expression&)>& visit) {
  LogicalOperatorVisitor::EnumerateExpressions(op, [&](unique_ptr<Expression>* own) { each_part(**own, visit); });
}

void each_operator(LogicalOperator& op, const std::function<void(LogicalOperator&)>& visit) {
  visit(op);
  for (const auto& child : op.children) each_operator(*child, visit);
}

bool reads_clock_unmarked(const Expression& expression) {
  if (expression.GetExpressionClass() != ExpressionClass::BOUND_FUNCTION) return false;
  const auto& call = expression.Cast<BoundFunctionExpression>();
  return call.function.name.starts_with("current_local") || (call.function.name == "age" && call.children.size() == 1);
}

std::optional<ColumnBinding> plain_column(const Expression& expression) {
  if (expression.GetExpressionClass() != ExpressionClass::BOUND_COLUMN_REF) return std::nullopt;
  return expression.Cast<BoundColumnRefExpression>().binding;
}

}  // namespace precis::sql
