#pragma once

#include <map>

#include "metrics/declarations.h"
#include "metrics/planned.h"
#include "metrics/request.h"
#include "standalone/inbox.h"

namespace precis::standalone {

// Each query's part of a plan, by all that was declared of the query.
using PastPlans = std::map<std::string, planner::QueryPlan>;

// The plan for a workload whose samples are kept nowhere else. History cannot be had again in another form, so a query
// that has not changed keeps the way that it had.
class FixedPlan {
 public:
  // Fails on a workload that cannot be met.
  FixedPlan(planner::Workload workload, const PastPlans& past, Millis allowed_lateness, std::uint64_t memory_limit);

  const planner::Deployment& deployment() const { return deployment_; }
  const std::vector<Retention>& retentions() const { return retentions_; }
  const PastPlans& parts() const { return parts_; }
  std::string report() const;

  // A declared query's own way. Null for any other, or if the request asks for another accuracy.
  std::shared_ptr<const metrics::Planned> declared(const metrics::CompiledQuery& query,
                                                   const metrics::QueryRequest& request) const;
  // An exact way through what the declared queries keep. Fails if they keep nothing of a selector.
  std::shared_ptr<const metrics::Planned> borrowed(const metrics::CompiledQuery& query, metrics::Times times) const;

 private:
  std::string key_of(const planner::WorkloadQuery& query) const;
  planner::Plan search(const PastPlans& running, planner::PlanOptions options) const;
  void add_retentions(const planner::WorkloadQuery& declared, const planner::QueryPlan& plan, Millis margin);
  planner::Choice borrow(const planner::Demand& demand, const promql::Expr& selector) const;

  const metrics::Declarations declarations_;
  planner::Deployment deployment_;
  planner::Facts facts_;
  std::vector<planner::Query> queries_;
  PastPlans parts_;
  std::vector<Retention> retentions_;
  // The ways of the declared demands, by source.
  std::multimap<std::string, planner::Choice> ways_;
};

}  // namespace precis::standalone
