#pragma once

#include <duckdb/planner/logical_operator.hpp>

#include <functional>
#include <optional>
#include <string>

// Small questions about DuckDB's bound plans.
namespace precis::sql {

// The operator, as a reason for the user would name it.
std::string spoken(const duckdb::LogicalOperator& op);
// The table of precis that it scans.
std::optional<std::string> table_of(const duckdb::LogicalOperator& op);
bool scans_memory(const duckdb::LogicalOperator& op);

void each_part(const duckdb::Expression& expression, const std::function<void(const duckdb::Expression&)>& visit);
void each_expression(duckdb::LogicalOperator& op, const std::function<void(const duckdb::Expression&)>& visit);
void each_operator(duckdb::LogicalOperator& op, const std::function<void(duckdb::LogicalOperator&)>& visit);

// Whether it reads the clock, though DuckDB does not mark it so.
bool reads_clock_unmarked(const duckdb::Expression& expression);
std::optional<duckdb::ColumnBinding> plain_column(const duckdb::Expression& expression);

}  // namespace precis::sql
