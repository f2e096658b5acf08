#pragma once

#include <memory>

#include "metrics/runner.h"
#include "metrics/scheduler.h"

namespace precis::metrics {

// Takes the reread of the open window, and the new steps, off the path of the requests that it can see coming.
class Prefetcher {
 public:
  explicit Prefetcher(Runner& runner);

  // Begins to keep fresh the queries that the workload pins to ingestion.
  void start_pinned();

  // The panels that followed this one last time are about to be asked too. Refreshes them side by side.
  void wake_companions(const std::shared_ptr<Tenant>& tenant, const std::shared_ptr<TrackedQuery>& query,
                       Instant not_before);

  // For a request that is forwarded though its plan serves it: builds what the next one needs.
  void catch_up(const std::shared_ptr<Tenant>& tenant, const std::shared_ptr<TrackedQuery>& query, Instant not_before);

  // After a request: keeps it fresh if its plan says `ingestion`, or else runs it just before it is next due.
  void expect_again(const std::shared_ptr<Tenant>& tenant, const std::shared_ptr<TrackedQuery>& query,
                    const planner::QueryPlan& plan);

 private:
  // Background work keeps no state alive.
  struct Subject {
    std::weak_ptr<Tenant> tenant;
    std::weak_ptr<TrackedQuery> query;
  };

  // Runs the query as it is expected to be asked at `due`. Returns how old its data then is, or nothing if it is gone.
  std::optional<Instant> run_ahead(const Subject& subject, Instant due, Instant not_before,
                                   const Cancellation& cancellation);
  void ingest(const Subject& subject, Instant when);
  void start_declared(const Cancellation& cancellation);
  void replan();
  void sweep();

  Runner& runner_;
  const Clock::duration staleness_;
  Scheduler scheduler_;
};

}  // namespace precis::metrics
