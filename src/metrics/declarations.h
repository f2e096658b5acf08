#pragma once

#include <map>
#include <string>

#include "metrics/compiled_query.h"
#include "planner/workload.h"

namespace precis::metrics {

// The demands of a workload's PromQL query. Fails, naming the line, on one that does not parse or whose pin does not
// fit it. One that is valid, but that precis does not evaluate, has none.
planner::Query lower_declared(const planner::WorkloadQuery& declared, const planner::Facts& facts);

// The workload file's queries for the upstream, found by meaning and not by spelling.
class Declarations {
 public:
  // Also fails on a workload whose data does not come from the upstream.
  explicit Declarations(planner::Workload declared);
  Declarations(const Declarations&) = delete;
  Declarations& operator=(const Declarations&) = delete;

  const planner::Workload& workload() const { return workload_; }
  const std::vector<std::pair<const planner::WorkloadQuery*, planner::Query>>& queries() const { return queries_; }
  // The one with this step. A screen's width changes a panel's step, so a range query also matches one with another,
  // and then an exact one first.
  const planner::WorkloadQuery* find(const CompiledQuery& query, Millis step) const;

 private:
  planner::Workload workload_;
  std::vector<std::pair<const planner::WorkloadQuery*, planner::Query>> queries_;
  std::multimap<std::string, std::size_t> by_expression_;
};

}  // namespace precis::metrics
