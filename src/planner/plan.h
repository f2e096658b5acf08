#pragma once

#include <optional>
#include <vector>

#include "base/error.h"
#include "planner/costs.h"
#include "planner/demand.h"

namespace precis::planner {

struct Deployment {
  Millis max_staleness = kSecond;
  double memory_limit = 1 << 30;
  bool query_time_results_retained = true;
};

// One way to serve one demand.
struct Candidate {
  std::optional<Paning> paning;
  std::optional<summary::Sized> sketch{};  // Of its panes, or of each step of an aggregate.
  Materialization materialization = Materialization::Query;
  double cost_per_second = 0;  // In CPU seconds.
  double latency = 0;          // In nanoseconds.
  double memory_bytes = 0;
};

struct QueryPlan {
  bool served = false;             // Otherwise it is cheaper left to the raw engine.
  std::vector<Candidate> choices;  // One for each demand, also when the query is not served.
  double cost_per_second = 0;
  double raw_cost_per_second = 0;

  bool uses(Materialization when) const;
  // What the answer promises, if any demand is sketched. `asked` is the query's own target.
  std::optional<summary::Guarantee> guarantee(const summary::AccuracyTarget& asked) const;
};

// Every valid way to serve a demand of this query. Never empty.
std::vector<Candidate> candidates(const Query& query, const Demand& demand, const Deployment& deployment);

// Takes the cheapest candidate of each demand, priced alone.
QueryPlan plan(const Query& query, const Deployment& deployment);

// An error if the pin asks for something that no demand of the query can have.
Result<void> check_pin(const Query& query);

}  // namespace precis::planner
