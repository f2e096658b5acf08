#include "server/front_ends.h"

#include "metrics/declarations.h"

namespace precis::server {

std::vector<planner::Query> lower_workload(const planner::Workload& workload) {
  std::vector<planner::Query> queries;
  for (const planner::WorkloadQuery& declared : workload.queries) {
    if (declared.language == planner::Language::Sql) declared.refuse("there is no front end for SQL");
    queries.push_back(metrics::lower_declared(declared, workload.facts));
  }
  return queries;
}

}  // namespace precis::server
