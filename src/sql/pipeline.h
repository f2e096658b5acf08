#pragma once

#include <duckdb/planner/expression/list.hpp>
#include <duckdb/planner/operator/logical_aggregate.hpp>

#include <map>

#include "sql/aggregation.h"

// Turns one aggregate of a bound plan, and the expressions below it, into an Aggregation.
namespace precis::sql {

using Definitions = std::map<duckdb::idx_t, duckdb::LogicalOperator*>;  // Of the CTEs in scope.

// The filters, projections and CTEs below an aggregate, down to the first operator that is none of these.
class Pipeline {
 public:
  Pipeline(duckdb::ClientContext& context, const Definitions& ctes, duckdb::LogicalOperator& top);

  duckdb::LogicalOperator& bottom() const { return *bottom_; }
  bool filters() const { return !conditions_.empty(); }

  Aggregation source() const;
  Scalar scalar(const duckdb::Expression& expression) const;
  Scalar column(duckdb::ColumnBinding binding, const duckdb::LogicalType& type) const;

 private:
  std::vector<Scalar> operands(const duckdb::Expression& expression) const;
  Scalar folded(const duckdb::Expression& expression) const;
  Scalar zoned(Scalar::Kind kind, const duckdb::LogicalType& type, std::string name, std::vector<Scalar> inputs,
               std::vector<std::string> pieces) const;
  Scalar call(const duckdb::BoundFunctionExpression& expression) const;
  Scalar operation(const duckdb::Expression& expression) const;

  duckdb::ClientContext& context_;
  duckdb::LogicalOperator* bottom_ = nullptr;
  std::map<duckdb::idx_t, const duckdb::LogicalOperator*> projections_;
  std::map<duckdb::idx_t, duckdb::vector<duckdb::ColumnBinding>> renamed_;
  std::vector<const duckdb::Expression*> conditions_;
};

// Empty unless it is a quantile.
std::vector<double> ranks_of(const duckdb::BoundAggregateExpression& call);
Measure measure_of(const Pipeline& below, const duckdb::BoundAggregateExpression& call);
Aggregation aggregation_of(const Pipeline& below, const duckdb::LogicalAggregate& aggregate);

}  // namespace precis::sql
