#pragma once

#include "planner/workload.h"
#include "sql/aggregation.h"
#include "sql/executor.h"
#include "sql/script.h"

// From SQL to the planner's demands.
namespace precis::sql {

// What the planner, and its report, call an expression.
std::string label_of(const Scalar& scalar);
planner::Condition condition_of(const Scalar& filter);

struct Lowered {
  planner::Demand demand;
  std::optional<Column> time_column{};  // The one that the window is on.
  bool trails = false;                  // The window ends at about the present.
};

// The demand's measures are the aggregation's, in order, or a count of rows if it has none.
Lowered lower(const Aggregation& aggregation, const summary::AccuracyTarget& target, const Zone& zone);

// Has DuckDB bind queries against a workload's declared tables, which hold no rows.
class FrontEnd {
 public:
  // Fails on a column whose type DuckDB does not know.
  explicit FrontEnd(const planner::Facts& facts);

  // Fails, naming the line, on a query that does not bind.
  planner::Query lower(const planner::WorkloadQuery& declared);

 private:
  const planner::Facts& facts_;
  tables::Engine engine_;
  tables::Connection connection_;
  Executor executor_;
};

// The one statement of a declared query, with the workload's accuracy target unless it has its own.
Statement statement_of(const planner::WorkloadQuery& declared);

}  // namespace precis::sql
