#include "sql/pipeline.h"

#include <core_functions/aggregate/quantile_helpers.hpp>
#include <duckdb/execution/expression_executor.hpp>
#include <duckdb/planner/expression_iterator.hpp>
#include <duckdb/planner/operator/logical_cteref.hpp>
#include <duckdb/planner/operator/logical_get.hpp>
#include <duckdb/planner/operator/logical_projection.hpp>
#include <duckdb/transaction/meta_transaction.hpp>

#include <algorithm>
#include <ranges>

#include "sql/bound_plan.h"
#include "sql/measures.h"
#include "tables/engine.h"
#include "tables/sql_text.h"

namespace precis::sql {
namespace {

using namespace duckdb;  // Nearly every name here is DuckDB's.
using Kind = Scalar::Kind;
using Operator = LogicalOperatorType;
using tables::quoted_text;

// Projections that each use a column twice would double it at every level.
constexpr std::size_t kLongestExpression = 100'000;

std::string type_name(const LogicalType& type) {
  if (type.id() == LogicalTypeId::VARCHAR && !StringType::GetCollation(type).empty()) decline("it uses a collation");
  if (type.id() == LogicalTypeId::ENUM) decline("it uses an ENUM");
  return type.ToString();
}

Scalar built(Kind kind, const LogicalType& type, std::string name, std::vector<Scalar> operands,
             std::vector<std::string> pieces) {
  Scalar scalar{kind, type_name(type), std::move(name), std::move(operands), std::move(pieces)};
  scalar.sql = scalar.with([](const Scalar& operand) { return operand.sql; });
  if (scalar.sql.size() > kLongestExpression) decline("an expression is too long");
  return scalar;
}

std::vector<std::string> listed(std::string before, const std::string& between, std::string after, std::size_t items) {
  std::vector<std::string> pieces(items + 1, between);
  pieces.front() = std::move(before);
  pieces.back() = items == 0 ? pieces.back() + after : std::move(after);
  return pieces;
}

Scalar constant(const Value& value, const LogicalType& type) {
  const std::string text = value.ToString();
  const std::string literal = value.IsNull() ? "NULL" : quoted_text(text);
  Value read_back(text);
  if (text.contains('\0') || (type.IsNested() && !value.IsNull() &&
                              !(read_back.DefaultTryCastAs(type) && Value::NotDistinctFrom(read_back, value)))) {
    decline("a constant cannot be written as text");
  }
  Scalar scalar = built(Kind::Constant, type, text, {},
                        {type.id() == LogicalTypeId::SQLNULL ? literal : tables::cast(literal, type_name(type))});
  if (value.IsNull()) return scalar;
  if (type.IsNumeric()) scalar.number = value.GetValue<double>();
  // Any later, and arithmetic on it could overflow. The infinities are later.
  constexpr std::int64_t kFarthestDay = 3'000'000;
  const auto set_time = [&](std::int64_t micros) {
    if (std::abs(micros / tables::kMicrosPerDay) < kFarthestDay) scalar.micros = micros;
  };
  switch (type.id()) {
    case LogicalTypeId::DATE:
      set_time(std::clamp<std::int64_t>(value.GetValueUnsafe<std::int32_t>(), -kFarthestDay, kFarthestDay) *
               tables::kMicrosPerDay);
      break;
    case LogicalTypeId::TIMESTAMP:
    case LogicalTypeId::TIMESTAMP_TZ: set_time(value.GetValueUnsafe<std::int64_t>()); break;
    case LogicalTypeId::TIMESTAMP_NS:
      if (const auto nanos = value.GetValueUnsafe<std::int64_t>(); nanos > 0 && nanos != tables::kEver.to) {
        set_time(nanos / 1000);
        scalar.has_nanoseconds = nanos % 1000 != 0;
      }
      break;
    case LogicalTypeId::INTERVAL:
      if (const interval_t span = IntervalValue::Get(value);
          std::abs(std::int64_t{span.days}) < kFarthestDay &&
          std::abs(span.micros / tables::kMicrosPerDay) < kFarthestDay) {
        set_time((span.days * tables::kMicrosPerDay) + span.micros);
        scalar.months = span.months;
      }
      break;
    default: break;
  }
  if (scalar.micros) scalar.number = static_cast<double>(*scalar.micros);
  return scalar;
}

Scalar comparison(ExpressionType type, Scalar left, Scalar right) {
  if (left.kind == Kind::Constant && right.kind != Kind::Constant) {
    std::swap(left, right);
    type = FlipComparisonExpression(type);
  }
  const std::string name = ExpressionTypeToOperator(type);
  return built(Kind::Comparison, LogicalType::BOOLEAN, name, {std::move(left), std::move(right)},
               {"(", " " + name + " ", ")"});
}

void add_conjuncts(std::vector<Scalar>& conjuncts, Scalar condition) {
  if (condition.kind != Kind::And) return conjuncts.push_back(std::move(condition));
  for (Scalar& operand : condition.operands) add_conjuncts(conjuncts, std::move(operand));
}

}  // namespace

Pipeline::Pipeline(ClientContext& context, const Definitions& ctes, LogicalOperator& top) : context_(context) {
  for (LogicalOperator* op = &top;; op = op->children[0].get()) {
    while (op->type == Operator::LOGICAL_CTE_REF && ctes.contains(op->Cast<LogicalCTERef>().cte_index)) {
      const auto& reference = op->Cast<LogicalCTERef>();
      op = ctes.at(reference.cte_index);
      renamed_[reference.table_index] = op->GetColumnBindings();
    }
    bottom_ = op;
    if (op->type == Operator::LOGICAL_PROJECTION) {
      projections_[op->Cast<LogicalProjection>().table_index] = op;
    } else if (op->type == Operator::LOGICAL_FILTER) {
      for (const auto& condition : op->expressions) conditions_.push_back(condition.get());
    } else {
      break;
    }
  }
}

Aggregation Pipeline::source() const {
  const std::optional<std::string> table = table_of(*bottom_);
  if (!table) decline("it aggregates " + spoken(*bottom_));
  Aggregation aggregation{.table = *table, .now = MetaTransaction::Get(context_).start_timestamp.value};
  for (const Expression* condition : conditions_ | std::views::reverse) {
    add_conjuncts(aggregation.filters, scalar(*condition));
  }
  return aggregation;
}

Scalar Pipeline::scalar(const Expression& expression) const {
  if (expression.IsFoldable()) return folded(expression);
  const LogicalType& type = expression.return_type;
  switch (expression.GetExpressionClass()) {
    case ExpressionClass::BOUND_COLUMN_REF:
      if (expression.Cast<BoundColumnRefExpression>().depth > 0) decline("it refers to an outer query");
      return column(*plain_column(expression), type);
    case ExpressionClass::BOUND_CAST: {
      const std::string name = expression.Cast<BoundCastExpression>().try_cast ? "TRY_CAST" : "CAST";
      return zoned(Kind::Cast, type, name, operands(expression), {name + "(", " AS " + type_name(type) + ")"});
    }
    case ExpressionClass::BOUND_FUNCTION: return call(expression.Cast<BoundFunctionExpression>());
    case ExpressionClass::BOUND_COMPARISON: {
      const auto& compared = expression.Cast<BoundComparisonExpression>();
      return comparison(compared.GetExpressionType(), scalar(*compared.left), scalar(*compared.right));
    }
    case ExpressionClass::BOUND_BETWEEN: {
      auto& range = const_cast<BoundBetweenExpression&>(expression.Cast<BoundBetweenExpression>());
      return built(Kind::And, type, "AND",
                   {comparison(range.LowerComparisonType(), scalar(*range.input), scalar(*range.lower)),
                    comparison(range.UpperComparisonType(), scalar(*range.input), scalar(*range.upper))},
                   {"(", " AND ", ")"});
    }
    case ExpressionClass::BOUND_CONJUNCTION:
    case ExpressionClass::BOUND_CASE:
    case ExpressionClass::BOUND_OPERATOR: return operation(expression);
    default: decline("it holds an expression of the kind " + ExpressionClassToString(expression.GetExpressionClass()));
  }
}

Scalar Pipeline::column(ColumnBinding binding, const LogicalType& type) const {
  if (const auto other = renamed_.find(binding.table_index); other != renamed_.end()) {
    return column(other->second.at(binding.column_index), type);
  }
  if (const auto projection = projections_.find(binding.table_index); projection != projections_.end()) {
    return scalar(*projection->second->expressions[binding.column_index]);
  }
  std::string name = binding.ToString();
  if (bottom_->type == Operator::LOGICAL_GET) {
    const auto& get = bottom_->Cast<LogicalGet>();
    const idx_t index = get.GetColumnIds().at(binding.column_index).GetPrimaryIndex();
    if (index >= get.names.size()) decline("it reads a virtual column");
    name = get.names[index];
  }
  return built(Kind::Column, type, name, {}, {tables::quoted_name(name)});
}

std::vector<Scalar> Pipeline::operands(const Expression& expression) const {
  std::vector<Scalar> all;
  ExpressionIterator::EnumerateChildren(expression, [&](const Expression& child) { all.push_back(scalar(child)); });
  return all;
}

Scalar Pipeline::folded(const Expression& expression) const {
  Value value;
  if (!ExpressionExecutor::TryEvaluateScalar(context_, expression, value)) decline("a constant cannot be evaluated");
  Scalar result = constant(value, expression.return_type);
  result.moves = !expression.IsConsistent();
  each_part(expression, [&](const Expression& part) { result.moves |= reads_clock_unmarked(part); });
  return result;
}

// The zone becomes part of the text, so that only the same expression in the same zone equals it.
Scalar Pipeline::zoned(Kind kind, const LogicalType& type, std::string name, std::vector<Scalar> inputs,
                       std::vector<std::string> pieces) const {
  const bool always_utc = name == "time_bucket" && inputs.size() == 2;
  const bool depends = !always_utc && (tables::is_zoned(type_name(type)) ||
                                       std::ranges::any_of(inputs, tables::is_zoned, &Scalar::type));
  const std::string zone = depends ? tables::Connection::of(context_).zone() : "";
  if (depends) pieces.back() += " /* " + zone + " */";
  Scalar result = built(kind, type, std::move(name), std::move(inputs), std::move(pieces));
  result.zone = zone;
  return result;
}

Scalar Pipeline::call(const BoundFunctionExpression& expression) const {
  const ScalarFunction& function = expression.function;
  const std::string& name = function.name;
  const LogicalType& type = expression.return_type;
  if (function.stability != FunctionStability::CONSISTENT || reads_clock_unmarked(expression)) {
    decline(name + "() is not deterministic");
  }
  // Binding has taken in arguments or aliases of these, which their text would then lack.
  if (function.bind_lambda || !function.original_arguments.empty() || name.contains("aggr") || name == "alias" ||
      (type.id() == LogicalTypeId::STRUCT && name != "row") || type.id() == LogicalTypeId::UNION) {
    decline("precis cannot follow " + name + "()");
  }
  std::vector<std::string> pieces = listed(tables::quoted_name(name) + "(", ", ", ")", expression.children.size());
  if (type.id() == LogicalTypeId::DECIMAL) {
    // Bound again over its widened operands, it would widen again.
    pieces.front().insert(0, "CAST(");
    pieces.back() += " AS " + type.ToString() + ")";
  }
  return zoned(Kind::Function, type, name, operands(expression), std::move(pieces));
}

Scalar Pipeline::operation(const Expression& expression) const {
  std::vector<Scalar> inputs = operands(expression);
  const std::size_t count = inputs.size();
  std::vector<std::string> pieces;
  Kind kind = Kind::Other;
  switch (expression.GetExpressionType()) {
    case ExpressionType::CONJUNCTION_AND:
      kind = Kind::And;
      pieces = listed("(", " AND ", ")", count);
      break;
    case ExpressionType::CONJUNCTION_OR: pieces = listed("(", " OR ", ")", count); break;
    case ExpressionType::OPERATOR_NOT: pieces = {"(NOT ", ")"}; break;
    case ExpressionType::OPERATOR_TRY: pieces = {"TRY(", ")"}; break;
    case ExpressionType::OPERATOR_COALESCE: pieces = listed("COALESCE(", ", ", ")", count); break;
    case ExpressionType::OPERATOR_IS_NULL:
    case ExpressionType::OPERATOR_IS_NOT_NULL:
      kind = Kind::Comparison;
      pieces = {"(",
                expression.GetExpressionType() == ExpressionType::OPERATOR_IS_NULL ? " IS NULL)" : " IS NOT NULL)"};
      break;
    case ExpressionType::COMPARE_IN:
    case ExpressionType::COMPARE_NOT_IN:
      kind = Kind::Comparison;
      pieces = listed("(", ", ", "))", count);
      pieces[1] = expression.GetExpressionType() == ExpressionType::COMPARE_IN ? " IN (" : " NOT IN (";
      break;
    case ExpressionType::CASE_EXPR:
      pieces = listed("(CASE WHEN ", " WHEN ", " END)", count);
      for (std::size_t place = 1; place < count; place += 2) pieces[place] = " THEN ";
      pieces[count - 1] = " ELSE ";
      break;
    default: decline("it holds the operator " + ExpressionTypeToString(expression.GetExpressionType()));
  }
  return built(kind, expression.return_type, "", std::move(inputs), std::move(pieces));
}

std::vector<double> ranks_of(const BoundAggregateExpression& call) {
  if (call.function.name != "quantile_cont" && call.function.name != "median") return {};
  const auto& bound = static_cast<const QuantileBindData&>(*call.bind_info);
  std::vector<double> ranks;
  for (const QuantileValue& rank : bound.quantiles) ranks.push_back(bound.desc ? 1 - rank.dbl : rank.dbl);
  return ranks;
}

Measure measure_of(const Pipeline& below, const BoundAggregateExpression& call) {
  if (call.order_bys) decline(call.function.name + " has an ORDER BY");
  Measure measure{first_name_of(call.function.name), type_name(call.return_type)};
  for (const auto& argument : call.children) measure.arguments.push_back(below.scalar(*argument));
  if (call.filter) measure.filter = below.scalar(*call.filter);
  measure.distinct = call.IsDistinct();
  measure.ranks = ranks_of(call);
  return measure;
}

Aggregation aggregation_of(const Pipeline& below, const LogicalAggregate& aggregate) {
  Aggregation aggregation = below.source();
  for (const auto& group : aggregate.groups) aggregation.groups.push_back(below.scalar(*group));
  for (const auto& call : aggregate.expressions) {
    aggregation.measures.push_back(measure_of(below, call->Cast<BoundAggregateExpression>()));
  }
  const auto& sets = aggregate.grouping_sets;
  if (sets.size() > 1 || (sets.size() == 1 && sets[0].size() != aggregate.groups.size())) {
    for (const GroupingSet& set : sets) aggregation.grouping_sets.emplace_back(set.begin(), set.end());
  }
  for (const auto& call : aggregate.grouping_functions)
    aggregation.grouping_calls.emplace_back(call.begin(), call.end());
  return aggregation;
}

}  // namespace precis::sql
