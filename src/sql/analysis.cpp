#include "sql/analysis.h"

#include <duckdb/common/types/interval.hpp>
#include <duckdb/planner/column_binding_map.hpp>
#include <duckdb/planner/operator/logical_cteref.hpp>
#include <duckdb/planner/operator/logical_distinct.hpp>
#include <duckdb/planner/operator/logical_get.hpp>
#include <duckdb/planner/operator/logical_limit.hpp>
#include <duckdb/planner/operator/logical_materialized_cte.hpp>
#include <duckdb/planner/operator/logical_order.hpp>
#include <duckdb/planner/operator/logical_projection.hpp>

#include <algorithm>
#include <ranges>

#include "sql/bound_plan.h"
#include "sql/measures.h"
#include "sql/pipeline.h"

namespace precis::sql {
namespace {

using namespace duckdb;  // Nearly every name here is DuckDB's.
using Kind = Scalar::Kind;
using Operator = LogicalOperatorType;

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
    if (op.type == Operator::LOGICAL_GET && !table_of(op)) can &= scans_memory(op);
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
