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
  planner::Volume volume{};    // Of its own series.
  bool current = false;
};

// How one request would be served, at what price, and what it would keep.
struct Route {
  // Creates no feed, so a request that is then forwarded leaves none behind.
  Route(Tenant& tenant, TrackedQuery& query, Times request_times, std::shared_ptr<const Planned> chosen,
        Instant not_before, const planner::OperationCosts& costs);

  // Creates the feeds that are missing, and asks each to keep what this query reads.
  void open(Tenant& tenant, TrackedQuery& query);

  bool needs_read() const;

  Times times;
  std::shared_ptr<const Planned> planned;
  const planner::QueryPlan& plan;
  std::vector<Binding> bindings;  // One for each selector, as the demands begin.
  Instant state_until;            // How long to keep what only its next evaluation reads.
  bool beats_forwarding = false;  // For this request, or for a workload's query, in the long run.
  bool lacks_history = false;
  bool outweighs_look = false;  // Forwarding it costs the upstream more than a look does.
  bool pays_later = false;      // The query recurs, and its plan serves it.
};

}  // namespace precis::metrics
