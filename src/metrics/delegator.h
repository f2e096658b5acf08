#pragma once

#include "metrics/delegated_query.h"
#include "metrics/scheduler.h"
#include "metrics/store.h"

namespace precis::metrics {

// Answers range queries that the engine does not evaluate, from kept steps that the upstream computed.
class Delegator {
 public:
  Delegator(Store& store, const Settings& settings, Meters& meters)
      : store_(store), settings_(settings), meters_(meters), scheduler_(2) {}

  // Fails where the request has to be forwarded.
  Answer answer(const std::shared_ptr<Tenant>& tenant, QueryRequest request, Instant not_before,
                const Cancellation& cancellation);

 private:
  // Both need the query's lock.
  void expect_again(const std::shared_ptr<Tenant>& tenant, const std::shared_ptr<DelegatedQuery>& query,
                    const QueryRequest& request);
  void audit_if_due(const std::shared_ptr<Tenant>& tenant, const std::shared_ptr<DelegatedQuery>& query);

  Store& store_;
  const Settings& settings_;
  Meters& meters_;
  // How long a recent read ahead took at worst, with its wait for the others. The panels of a dashboard all start by
  // this much early, and so keep their order.
  std::atomic<Clock::duration> backlog_{};
  Scheduler scheduler_;
};

}  // namespace precis::metrics
