#pragma once

#include <memory>
#include <vector>

#include "metrics/tenant.h"
#include "promql/inputs.h"

namespace precis::metrics {

// Where one selector of a request gets its samples.
struct Binding {
  promql::Input input;
  Interval span;
  std::shared_ptr<Feed> feed;  // Its own or a wider one. Null until `open` if it has none yet.
  bool current = false;
};

// How one request would be served, at what price, and what it would keep.
struct Route {
  // Changes nothing but the query's record of its plan, so a request that is then forwarded leaves no feed behind.
  Route(Tenant& tenant, TrackedQuery& query, Times request_times, const summary::AccuracyTarget& accuracy,
        Instant not_before, const planner::Workload& workload, const Settings& settings);

  // Creates the feeds that are missing, and asks each to keep what this query reads.
  void open(Tenant& tenant, TrackedQuery& query);

  bool needs_read() const;

  Times times;
  std::vector<Binding> bindings;  // One for each selector, as the demands and their choices begin.
  planner::Query demands;
  planner::QueryPlan plan;
  std::map<std::size_t, summary::Sized> sketches;  // By the id of the selector or the aggregate.
  std::optional<summary::Guarantee> guarantee;
  bool beats_forwarding = false;
};

}  // namespace precis::metrics
