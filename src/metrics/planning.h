#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "metrics/declarations.h"
#include "metrics/tenant.h"

namespace precis::metrics {

// Keeps each identity's plan: for the workload's queries, and for those that are seen to repeat. A query that is new
// is planned alone at once, and joins the others in the background.
class Planning {
 public:
  Planning(const CurrentDeclarations& declarations, const Settings& settings);

  // Fails if there is no plan for them. Otherwise `install` puts them in force, between two rounds.
  void redeclare(const Declarations& declarations, absl::FunctionRef<void()> install);

  const planner::Deployment& deployment() const { return deployment_; }

  // The plan by which to serve this request.
  std::shared_ptr<const Planned> planned(Tenant& tenant, TrackedQuery& query, Times times,
                                         const summary::AccuracyTarget& accuracy);

  // The plan that an earlier run had for it, without the volumes.
  static Planned resumed(TrackedQuery& query, Millis range, Millis step, const summary::AccuracyTarget& accuracy,
                         planner::QueryPlan plan);

  struct Switch {
    std::shared_ptr<Tenant> tenant;
    std::shared_ptr<TrackedQuery> query;
  };
  // Plans again for the identities that need it. Returns the queries that are now served from other state.
  std::vector<Switch> replan_due(const Cancellation& cancellation);

  // The plan that is running, as JSON.
  std::string report(Tenant& tenant);

 private:
  class Round;

  std::shared_ptr<const Planned> plan_alone(Tenant& tenant, TrackedQuery& query, Times times,
                                            const summary::AccuracyTarget& accuracy, const Planned* running);
  void ask_for_replan(Tenant& tenant);

  const CurrentDeclarations& declarations_;
  planner::Deployment deployment_;
  std::atomic<std::shared_ptr<const JointPlan>> declared_plan_;

  std::mutex planning_;  // One round at a time, since each may take much memory.
  std::mutex mutex_;
  std::vector<std::weak_ptr<Tenant>> waiting_;
};

}  // namespace precis::metrics
