#pragma once

#include <shared_mutex>

#include "metrics/evaluation.h"
#include "metrics/planning.h"
#include "metrics/route.h"
#include "metrics/state_folder.h"
#include "metrics/store.h"
#include "promql/memory_budget.h"

namespace precis::metrics {

// The steps that a request and a background run both take, and the state that they take them on.
class Runner {
 public:
  Runner(const http::Client& upstream, const Settings& chosen, planner::Workload workload)
      : settings(chosen),
        declarations(std::move(workload)),
        planning(declarations, settings),
        store(upstream, settings, meters) {
    if (!settings.data_folder.empty()) on_disk.emplace(*this);
  }

  const Settings settings;
  CurrentDeclarations declarations;
  Planning planning;
  Meters meters;
  promql::MemoryBudget budget{settings.memory_limit, meters.bytes};
  Store store;
  std::optional<StateFolder> on_disk;
  std::shared_mutex declaring;  // So that no query is tracked by a workload that has been replaced.

  // Fails, and changes nothing, on a workload that it cannot serve.
  void redeclare(planner::Workload workload);

  // Waits for the upstream only if its dialect is not known yet.
  std::shared_ptr<TrackedQuery> track(Tenant& tenant, const QueryRequest& request, const Cancellation& cancellation);

  std::shared_ptr<TrackedQuery> track(Tenant& tenant, const QueryRequest& request,
                                      const std::shared_ptr<const Profile>& profile);

  Route route(Tenant& tenant, TrackedQuery& query, Times times, const summary::AccuracyTarget& accuracy,
              Instant not_before) {
    return {tenant,     query,
            times,      planning.planned(tenant, query, times, accuracy),
            not_before, planning.deployment().costs};
  }

  struct Refreshed {
    std::shared_ptr<const Sighting> sighting;
    Instant as_of;  // When the oldest look or read behind the route's data began.
  };
  // Makes the route's feeds true of the upstream at `not_before` or later. A background run has no request.
  Refreshed refresh(Tenant& tenant, TrackedQuery& query, Route& route, Instant not_before,
                    const Cancellation& cancellation, const QueryRequest& request = {});

  Evaluation evaluation(Tenant& tenant, TrackedQuery& query, const Route& route, const Sighting& sighting,
                        const Cancellation& cancellation);
};

}  // namespace precis::metrics
