#pragma once

#include <map>
#include <string>

#include "metrics/compiled_query.h"
#include "planner/workload.h"

namespace precis::metrics {

// The workload file's queries, found by meaning and not by spelling.
class Declarations {
 public:
  // Fails, naming the line, on a query that is not PromQL that precis evaluates, or whose pin does not fit it.
  explicit Declarations(planner::Workload declared);

  const planner::Workload& workload() const { return workload_; }
  // The one with this step. A screen's width changes a panel's step, so a range query also matches one with another,
  // and then an exact one first.
  const planner::WorkloadQuery* find(const CompiledQuery& query, Millis step) const;

 private:
  planner::Workload workload_;
  std::multimap<std::string, std::size_t> by_expression_;
};

}  // namespace precis::metrics
