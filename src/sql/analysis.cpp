#include "sql/analysis.h"

#include <core_functions/aggregate/quantile_helpers.hpp>
#include <duckdb/common/types/interval.hpp>
#include <duckdb/execution/expression_executor.hpp>
#include <duckdb/planner/column_binding_map.hpp>
#include <duckdb/planner/expression/list.hpp>
#include <duckdb/planner/expression_iterator.hpp>
#include <duckdb/planner/operator/logical_aggregate.hpp>
#include <duckdb/planner/operator/logical_cteref.hpp>
#include <duckdb/planner/operator/logical_distinct.hpp>
#include <duckdb/planner/operator/logical_get.hpp>
#include <duckdb/planner/operator/logical_limit.hpp>
#include <duckdb/planner/operator/logical_materialized_cte.hpp>
#include <duckdb/planner/operator/logical_order.hpp>
#include <duckdb/planner/operator/logical_projection.hpp>
#include <duckdb/transaction/meta_transaction.hpp>

#include <algorithm>

#include "sql/measures.h"
#include "tables/sql_text.h"

namespace precis::sql {
namespace {

using namespace duckdb;  // Nearly every name here is DuckDB's.
using Kind = Scalar::Kind;
using Operator = LogicalOperatorType;
using tables::quoted_text;

// Projections that each use a column twice would double it at every level.
constexpr std::size_t kLongestExpression = 100'000;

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

// These read the clock, though DuckDB does not mark them so.
bool reads_clock_unmarked(const Expression& expression) {
  if (expression.GetExpressionClass() != ExpressionClass::BOUND_FUNCTION) return false;
  const auto& call = expression.Cast<BoundFunctionExpression>();
  return call.function.name.starts_with("current_local") || (call.function.name == "age" && call.children.size() == 1);
}

std::optional<ColumnBinding> plain_column(const Expression& expression) {
  if (expression.GetExpressionClass() != ExpressionClass::BOUND_COLUMN_REF) return std::nullopt;
  return expression.Cast<BoundColumnRefExpression>().binding;
}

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

using Definitions = std::map<idx_t, LogicalOperator*>;  // Of the CTEs in scope.

// The filters, projections and CTEs below an aggregate, down to the first operator that is none of these.
class Pipeline {
 public:
  Pipeline(ClientContext& context, const Definitions& ctes, LogicalOperator& top) : context_(context) {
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

  LogicalOperator& bottom() const { return *bottom_; }
  bool filters() const { return !conditions_.empty(); }

  Aggregation source() const {
    const std::optional<std::string> table = table_of(*bottom_);
    if (!table) decline("it aggregates " + spoken(*bottom_));
    Aggregation aggregation{.table = *table, .now = MetaTransaction::Get(context_).start_timestamp.value};
    for (const Expression* condition : conditions_ | std::views::reverse) {
      add_conjuncts(aggregation.filters, scalar(*condition));
    }
    return aggregation;
  }

  Scalar scalar(const Expression& expression) const {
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
      default:
        decline("it holds an expression of the kind " + ExpressionClassToString(expression.GetExpressionClass()));
    }
  }

  Scalar column(ColumnBinding binding, const LogicalType& type) const {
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

 private:
  std::vector<Scalar> operands(const Expression& expression) const {
    std::vector<Scalar> all;
    ExpressionIterator::EnumerateChildren(expression, [&](const Expression& child) { all.push_back(scalar(child)); });
    return all;
  }

  Scalar folded(const Expression& expression) const {
    Value value;
    if (!ExpressionExecutor::TryEvaluateScalar(context_, expression, value)) decline("a constant cannot be evaluated");
    Scalar result = constant(value, expression.return_type);
    result.moves = !expression.IsConsistent();
    each_part(expression, [&](const Expression& part) { result.moves |= reads_clock_unmarked(part); });
    return result;
  }

  // The zone becomes part of the text, so that only the same expression in the same zone equals it.
  Scalar zoned(Kind kind, const LogicalType& type, std::string name, std::vector<Scalar> inputs,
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

  Scalar call(const BoundFunctionExpression& expression) const {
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

  Scalar operation(const Expression& expression) const {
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

  ClientContext& context_;
  LogicalOperator* bottom_ = nullptr;
  std::map<idx_t, const LogicalOperator*> projections_;
  std::map<idx_t, vector<ColumnBinding>> renamed_;
  std::vector<const Expression*> conditions_;
};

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

// The column that an expression squares, looking through casts that lose nothing.
std::optional<std::string> squared_column(const Scalar& square) {
  const auto bare = [](const Scalar* scalar) {
    while (scalar->kind == Kind::Cast && (scalar->type == "DOUBLE" || scalar->type == "HUGEINT")) {
      scalar = scalar->operands.data();
    }
    return scalar;
  };
  const Scalar& call = *bare(&square);
  if (call.kind != Kind::Function || call.operands.size() != 2) return std::nullopt;
  const Scalar& base = *bare(&call.operands[0]);
  const bool power = std::ranges::contains(std::array{"pow", "power", "^", "**"}, call.name);
  const bool squares =
      power ? call.operands[1].number == 2 : call.name == "*" && bare(&call.operands[1])->sql == base.sql;
  return squares && base.kind == Kind::Column ? std::optional(base.name) : std::nullopt;
}

class Walk {
 public:
  Walk(ClientContext& context, PlanReader& reader, const Splice& splice, LogicalOperator& plan)
      : context_(context), reader_(reader), splice_(splice) {
    each_operator(plan, [&](LogicalOperator& op) {
      if (op.type != Operator::LOGICAL_AGGREGATE_AND_GROUP_BY) return;
      for (const auto& expression : op.expressions) {
        const auto& call = expression->Cast<BoundAggregateExpression>();
        estimates_ += static_cast<double>(ranks_of(call).size()) + (call.IsDistinct() ? 1 : 0);
      }
    });
  }

  // What the operators above have to do with this one.
  struct Above {
    std::string reason = "the query reads its rows, not an aggregate of them";
    bool limited = false;
    std::optional<std::uint64_t> limit{};   // If nothing that drops rows lies between.
    bool sorted = false;                    // Since that limit.
    std::optional<ColumnBinding> ranked{};  // The limit keeps the largest of this.
  };

  void visit(LogicalOperator& op, Above above) {
    if (const std::optional<std::string> table = table_of(op)) return reader_.reads_rows(*table, above.reason);
    if (op.type != Operator::LOGICAL_PROJECTION && op.type != Operator::LOGICAL_ORDER_BY &&
        op.type != Operator::LOGICAL_AGGREGATE_AND_GROUP_BY) {
      above.limit = {};
      if (above.ranked) exact_.insert(*std::exchange(above.ranked, {}));
    }
    switch (op.type) {
      case Operator::LOGICAL_MATERIALIZED_CTE: return visit_cte(op.Cast<LogicalMaterializedCTE>(), above);
      case Operator::LOGICAL_CTE_REF: return note_reference(op.Cast<LogicalCTERef>(), above);
      case Operator::LOGICAL_PROJECTION: pass_through(op.Cast<LogicalProjection>(), above); break;
      case Operator::LOGICAL_ORDER_BY: pass_through(op.Cast<LogicalOrder>(), above); break;
      case Operator::LOGICAL_LIMIT: pass_through(op.Cast<LogicalLimit>(), above); break;
      case Operator::LOGICAL_AGGREGATE_AND_GROUP_BY:
      case Operator::LOGICAL_DISTINCT: {
        const Result<void> served = attempt([&] { serve(op, above); });
        if (served) return;
        if (served.error().code == ErrorCode::Cancelled) throw Failure(served.error());
        above = {served.error().message};
        need_all_exact(op);
        break;
      }
      case Operator::LOGICAL_EXPLAIN:
      case Operator::LOGICAL_FILTER:
      case Operator::LOGICAL_WINDOW:
      case Operator::LOGICAL_CROSS_PRODUCT:
      case Operator::LOGICAL_COMPARISON_JOIN:
        each_expression(op, [&](const Expression& part) { need_exact(part); });
        break;
      default: need_all_exact(op);
    }
    for (const auto& child : op.children) visit(*child, above);
  }

 private:
  void need_exact(const Expression& part) {
    if (const auto binding = plain_column(part)) exact_.insert(*binding);
  }

  void need_all_exact(LogicalOperator& op) {
    for (const auto& child : op.children) exact_.insert_range(child->GetColumnBindings());
  }

  void pass_through(LogicalProjection& projection, Above& above) {
    const std::optional<ColumnBinding> ranked = std::exchange(above.ranked, {});
    for (idx_t index = 0; index < projection.expressions.size(); ++index) {
      const ColumnBinding output(projection.table_index, index);
      const Expression& expression = *projection.expressions[index];
      if (ranked == output) above.ranked = plain_column(expression);
      if (!exact_.contains(output) && (ranked != output || above.ranked)) {
        if (const auto input = plain_column(expression)) {
          (rooted_.contains(output) ? rooted_ : copied_).insert(*input);
          continue;
        }
        if (const auto input = rooted_column(expression); input && !rooted_.contains(output)) {
          rooted_.insert(*input);
          continue;
        }
      }
      each_part(expression, [&](const Expression& part) { need_exact(part); });
    }
  }

  static std::optional<ColumnBinding> rooted_column(const Expression& expression) {
    if (expression.GetExpressionClass() != ExpressionClass::BOUND_FUNCTION) return std::nullopt;
    const auto& call = expression.Cast<BoundFunctionExpression>();
    if (call.function.name != "sqrt") return std::nullopt;
    const Expression& input = *call.children[0];
    const bool cast = input.GetExpressionClass() == ExpressionClass::BOUND_CAST;
    return plain_column(cast ? *input.Cast<BoundCastExpression>().child : input);
  }

  // Sorting keeps every value. Under a limit it decides which rows there are.
  void pass_through(LogicalOrder& order, Above& above) {
    if (!above.limited) return;
    if (above.ranked) exact_.insert(*std::exchange(above.ranked, {}));
    if (std::exchange(above.sorted, true)) above.limit = {};
    const BoundOrderByNode& first = order.orders[0];
    if (above.limit && first.type == OrderType::DESCENDING && first.null_order == OrderByNullType::NULLS_LAST) {
      above.ranked = plain_column(*first.expression);
    }
    for (const BoundOrderByNode& key : order.orders | std::views::drop(above.ranked ? 1 : 0)) {
      each_part(*key.expression, [&](const Expression& part) { need_exact(part); });
    }
  }

  void pass_through(LogicalLimit& limit, Above& above) {
    above.limited = true;
    above.sorted = false;
    if (limit.limit_val.Type() == LimitNodeType::CONSTANT_VALUE && limit.offset_val.Type() == LimitNodeType::UNSET) {
      above.limit = limit.limit_val.GetConstantValue();
    }
    each_expression(limit, [&](const Expression& part) { need_exact(part); });
  }

  // A definition to which no reference remains is dropped by DuckDB's optimizer.
  void visit_cte(LogicalMaterializedCTE& cte, const Above& above) {
    ctes_[cte.table_index] = cte.children[0].get();
    visit(*cte.children[1], above);
    ctes_.erase(cte.table_index);
    if (const auto use = uses_.find(cte.table_index); use != uses_.end()) visit(*cte.children[0], use->second);
  }

  void note_reference(LogicalCTERef& reference, const Above& above) {
    const auto definition = ctes_.find(reference.cte_index);
    if (definition == ctes_.end()) return;
    uses_.try_emplace(reference.cte_index, above).first->second.limited |= above.limited;
    const vector<ColumnBinding> defined = definition->second->GetColumnBindings();
    for (idx_t index = 0; index < defined.size(); ++index) {
      const ColumnBinding own(reference.table_index, index);
      if (exact_.contains(own) || rooted_.contains(own)) exact_.insert(defined[index]);
    }
  }

  void serve(LogicalOperator& op, const Above& above) {
    const Pipeline below(context_, ctes_, *op.children[0]);
    Aggregation aggregation = op.type == Operator::LOGICAL_DISTINCT
                                  ? distinct_rows(op.Cast<LogicalDistinct>(), below)
                                  : measured(op.Cast<LogicalAggregate>(), below, above);
    aggregation.estimates_in_query = std::max(estimates_, 1.0);
    const std::string replacement = value_or_fail(reader_.serve(aggregation));
    if (!replacement.empty()) splice_(op, replacement);
  }

  static Aggregation distinct_rows(LogicalDistinct& distinct, const Pipeline& below) {
    distinct.ResolveOperatorTypes();
    const vector<ColumnBinding> columns = distinct.GetColumnBindings();
    if (distinct.distinct_type != DistinctType::DISTINCT || distinct.distinct_targets.size() != columns.size() ||
        !std::ranges::all_of(distinct.distinct_targets, [](const auto& target) { return !!plain_column(*target); })) {
      decline("its DISTINCT keeps one of several rows");
    }
    Aggregation aggregation = below.source();
    for (idx_t index = 0; index < columns.size(); ++index) {
      aggregation.groups.push_back(below.column(columns[index], distinct.types[index]));
    }
    return aggregation;
  }

  Aggregation measured(const LogicalAggregate& aggregate, const Pipeline& below, const Above& above) const {
    if (std::optional<Aggregation> norm = norm_of_counts(aggregate, below)) return *std::move(norm);
    Aggregation aggregation = aggregation_of(below, aggregate);
    for (idx_t index = 0; index < aggregation.measures.size(); ++index) {
      const ColumnBinding own(aggregate.aggregate_index, index);
      const bool only_shown = !exact_.contains(own) && !rooted_.contains(own);
      aggregation.measures[index].may_estimate = only_shown && above.ranked != own;
      if (only_shown && above.ranked == own && aggregation.measures.size() == 1) aggregation.top = above.limit;
    }
    return aggregation;
  }

  // sqrt(sum(c * c)) over (SELECT count(*) AS c ... GROUP BY key).
  std::optional<Aggregation> norm_of_counts(const LogicalAggregate& outer, const Pipeline& between) const {
    const ColumnBinding own(outer.aggregate_index, 0);
    if (between.bottom().type != Operator::LOGICAL_AGGREGATE_AND_GROUP_BY || between.filters() ||
        !outer.groups.empty() || outer.expressions.size() != 1 || !rooted_.contains(own) || exact_.contains(own) ||
        copied_.contains(own)) {
      return std::nullopt;
    }
    const auto& inner = between.bottom().Cast<LogicalAggregate>();
    Measure sum = measure_of(between, outer.expressions[0]->Cast<BoundAggregateExpression>());
    Aggregation counts = aggregation_of(Pipeline(context_, ctes_, *inner.children[0]), inner);
    if (sum.function != "sum" || sum.distinct || sum.filter || counts.groups.empty() || !counts.grouping_sets.empty() ||
        counts.measures.size() != 1 || counts.measures[0].function != "count_star" || counts.measures[0].filter ||
        squared_column(sum.arguments[0]) != ColumnBinding(inner.aggregate_index, 0).ToString()) {
      return std::nullopt;
    }
    counts.measures = {{.function = Measure::kSquaredNorm,
                        .type = sum.type,
                        .arguments = std::exchange(counts.groups, {}),
                        .may_estimate = true}};
    return counts;
  }

  ClientContext& context_;
  PlanReader& reader_;
  const Splice& splice_;
  double estimates_ = 0;
  Definitions ctes_;
  std::map<idx_t, Above> uses_;
  // How the operators above use each column: to compute or decide something, under a square root, or as it is.
  column_binding_set_t exact_;
  column_binding_set_t rooted_;
  column_binding_set_t copied_;
};

}  // namespace

void read_plan(ClientContext& context, LogicalOperator& plan, PlanReader& reader, const Splice& splice) {
  Walk(context, reader, splice, plan).visit(plan, {});
}

Findings find_aggregations(ClientContext& context, LogicalOperator& plan) {
  struct Collector : PlanReader {
    Result<std::string> serve(const Aggregation& aggregation) override {
      found.aggregations.push_back(aggregation);
      return "";
    }
    void reads_rows(const std::string&, const std::string& reason) override { found.reason = reason; }
    Findings found;
  } collector;
  read_plan(context, plan, collector, nullptr);
  return std::move(collector.found);
}

Aggregation read_view_plan(ClientContext& context, LogicalOperator& plan) {
  LogicalOperator* op = &plan;
  bool limited = false;
  for (; op->type == Operator::LOGICAL_PROJECTION || op->type == Operator::LOGICAL_ORDER_BY ||
         op->type == Operator::LOGICAL_LIMIT;
       op = op->children[0].get()) {
    limited |= op->type == Operator::LOGICAL_LIMIT;
  }
  if (table_of(Pipeline(context, {}, *op).bottom())) decline("it has no aggregate");
  if (op->type != Operator::LOGICAL_AGGREGATE_AND_GROUP_BY && op->type != Operator::LOGICAL_DISTINCT) {
    decline("it has " + spoken(*op));
  }
  Findings found = find_aggregations(context, plan);
  const LogicalOperator& source = Pipeline(context, {}, *op->children[0]).bottom();
  const bool is_norm = !found.aggregations.empty() && source.type == Operator::LOGICAL_AGGREGATE_AND_GROUP_BY &&
                       std::ranges::contains(found.aggregations[0].measures, Measure::kSquaredNorm, &Measure::function);
  if (!table_of(source) && !is_norm) decline("it aggregates " + spoken(source));
  if (found.aggregations.empty()) decline(found.reason);
  if (!limited) return std::move(found.aggregations[0]);
  std::optional<Aggregation> heaviest = as_heaviest_keys(found.aggregations[0]);
  if (!heaviest) decline("it has a LIMIT, other than on the keys with the largest count or sum");
  return *std::move(heaviest);
}

bool can_run_again(LogicalOperator& plan) {
  bool can = true;
  each_operator(plan, [&](LogicalOperator& op) {
    if (op.type == Operator::LOGICAL_GET && !table_of(op)) can &= op.Cast<LogicalGet>().function.name == "precis_rows";
    each_expression(op, [&](const Expression& part) { can &= !reads_clock_unmarked(part); });
  });
  return can;
}

Zone zone_of(tables::Connection& connection) {
  const std::string name = connection.zone();
  return {name, [&connection, in_utc = name == "UTC"](std::int64_t instant) -> std::optional<std::int64_t> {
            if (in_utc) return 0;
            const auto offset = [&](std::int64_t minutes_later) {
              const std::int64_t at = instant + (minutes_later * duckdb::Interval::MICROS_PER_MINUTE);
              const Value wall =
                  Value::TIMESTAMPTZ(timestamp_tz_t(at)).CastAs(connection.context(), LogicalType::TIMESTAMP);
              return wall.GetValueUnsafe<std::int64_t>() - at;
            };
            // A change of the clocks confuses the times within its own size of it. None has exceeded a day.
            const std::int64_t change = std::abs(offset(26 * 60) - offset(-26 * 60));
            const bool steady =
                change == 0 || (change <= duckdb::Interval::MICROS_PER_HOUR && offset(90) == offset(-90));
            return steady ? std::optional(offset(0)) : std::nullopt;
          }};
}

}  // namespace precis::sql
