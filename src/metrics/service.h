#pragma once

#include <memory>
#include <string>

#include "base/interval.h"
#include "http/client.h"
#include "metrics/backend.h"
#include "metrics/settings.h"
#include "planner/workload.h"

namespace precis::metrics {

class Delegator;
class Runner;
class Prefetcher;
class Scheduler;
class SpotCheck;
class Tenant;
class TrackedQuery;
struct Sighting;

// Answers from state that it keeps true of one upstream. A request that it does not answer should be forwarded.
class Service final : public Backend {
 public:
  // Fails on a workload that it cannot serve.
  Service(const http::Client& upstream, const Settings& settings, planner::Workload workload);
  ~Service() override;

  Result<Answer> answer(const http::Headers& identity, const QueryRequest& request,
                        const Cancellation& cancellation) override;
  // The upstream has the samples too, so nothing is stored or refused.
  Result<Receipt> write(const http::Headers& identity, const WriteRequest& request) override;
  std::string plan_json(const http::Headers& identity) override;
  void forget(const http::Headers& identity, Interval span) override;
  void redeclare(planner::Workload workload) override;
  const Meters& meters() const override;

 private:
  Answer choose(const std::shared_ptr<Tenant>& tenant, const QueryRequest& request, Instant arrived,
                const Cancellation& cancellation);
  Answer evaluate_or_delegate(const std::shared_ptr<Tenant>& tenant, const QueryRequest& request,
                              const Sighting& sighting, Instant arrived, const Cancellation& cancellation);
  Instant not_before(const QueryRequest& request, Instant arrived) const;
  Result<Answer> serve(const std::shared_ptr<Tenant>& tenant, const QueryRequest& request, Instant arrived,
                       const Cancellation& cancellation);
  // The failure for which a request is forwarded at once. When its pause is over, tries it again in the background.
  std::optional<Error> standing_failure(const std::shared_ptr<Tenant>& tenant, TrackedQuery& query,
                                        const QueryRequest& request);

  std::unique_ptr<Runner> runner_;
  std::unique_ptr<Prefetcher> prefetcher_;
  std::unique_ptr<Delegator> delegator_;
  std::unique_ptr<SpotCheck> spot_check_;
  std::unique_ptr<Scheduler> retries_;
};

}  // namespace precis::metrics
