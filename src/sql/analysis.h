#pragma once

#include <memory>

#include "base/error.h"
#include "sql/aggregation.h"
#include "tables/engine.h"

namespace duckdb {
class LogicalOperator;
}

namespace precis::sql {

// Is told of each read of a table in a plan.
class PlanReader {
 public:
  virtual ~PlanReader() = default;

  // SQL that yields the groups, the measures and the GROUPING() calls, to stand in for the aggregation. The empty text
  // takes it as dealt with, and leaves it in place. An error says why its rows are needed.
  virtual Result<std::string> serve(const Aggregation& aggregation) = 0;
  // No call of `serve` has spared this read.
  virtual void reads_rows(const std::string& table, const std::string& reason) = 0;
};

// Told to replace an operator by what `serve` returned. It fails if it cannot.
using Splice = std::function<void(duckdb::LogicalOperator& replaced, const std::string& sql)>;

// Finds each aggregate that reads one table through filters, projections and CTEs, in a plan that is bound and not yet
// optimized. It works from lists of what it knows, and gives a reason for all else.
void read_plan(duckdb::ClientContext& context, duckdb::LogicalOperator& plan, PlanReader& reader, const Splice& splice);

struct Findings {
  std::vector<Aggregation> aggregations;
  std::string reason;  // Why some read of a table is not among them.
};
Findings find_aggregations(duckdb::ClientContext& context, duckdb::LogicalOperator& plan);

// The aggregation that is the whole of this plan. Fails with what else the plan does.
Aggregation read_view_plan(duckdb::ClientContext& context, duckdb::LogicalOperator& plan);

// Whether the plan scans only rows in memory, and calls nothing that DuckDB takes for constant and is not.
bool can_run_again(duckdb::LogicalOperator& plan);

// Only while a statement is being planned.
Zone zone_of(tables::Connection& connection);

}  // namespace precis::sql
