#pragma once

#include <memory>
#include <string>

#include "base/interval.h"
#include "http/client.h"
#include "metrics/meters.h"
#include "metrics/request.h"
#include "metrics/settings.h"
#include "planner/workload.h"

namespace precis::metrics {

class Delegator;
class Runner;
class SpotCheck;
class Prefetcher;
class Tenant;
struct Sighting;

// Answers PromQL from state that it keeps true of one upstream. Safe to call from many threads.
// An identity is the request headers that could make the upstream answer differently.
class Service {
 public:
  // Fails on a workload that it cannot serve.
  Service(const http::Client& upstream, const Settings& settings, planner::Workload workload);
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;
  ~Service();

  // An error says why the request should be forwarded.
  Result<Answer> answer(const http::Headers& identity, const QueryRequest& request, const Cancellation& cancellation);

  // The plan for this identity's queries, as JSON.
  std::string plan_json(const http::Headers& identity);
  // Drops this identity's state for a span. For all time, also what was learned of its queries.
  void forget(const http::Headers& identity, Interval span);
  // Takes another workload, and keeps the state. Fails, and changes nothing, on one that it cannot serve.
  void redeclare(planner::Workload workload);
  const Meters& meters() const;

 private:
  Answer choose(const std::shared_ptr<Tenant>& tenant, const QueryRequest& request, Instant arrived,
                const Cancellation& cancellation);
  Answer evaluate_or_delegate(const std::shared_ptr<Tenant>& tenant, const QueryRequest& request,
                              const Sighting& sighting, Instant arrived, const Cancellation& cancellation);
  Instant not_before(const QueryRequest& request, Instant arrived) const;
  Result<Answer> serve(const std::shared_ptr<Tenant>& tenant, const QueryRequest& request, Instant arrived,
                       const Cancellation& cancellation);

  std::unique_ptr<Runner> runner_;
  std::unique_ptr<Prefetcher> prefetcher_;
  std::unique_ptr<Delegator> delegator_;
  std::unique_ptr<SpotCheck> spot_check_;
};

}  // namespace precis::metrics
