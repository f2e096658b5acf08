#include "server/front_ends.h"

#include "metrics/declarations.h"
#include "sql/lower.h"

namespace precis::server {

std::vector<planner::Query> lower_workload(const planner::Workload& workload) {
  std::vector<planner::Query> queries;
  std::optional<sql::FrontEnd> sql;  // DuckDB starts only for a workload that needs it.
  for (const planner::WorkloadQuery& declared : workload.queries) {
    const bool is_sql = declared.language == planner::Language::Sql;
    if (is_sql && !sql) sql.emplace(workload.facts);
    queries.push_back(is_sql ? sql->lower(declared) : metrics::lower_declared(declared, workload.facts));
  }
  return queries;
}

}  // namespace precis::server
