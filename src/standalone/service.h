#pragma once

#include <memory>

#include "metrics/backend.h"
#include "metrics/settings.h"
#include "planner/workload.h"
#include "promql/labels.h"

namespace precis::standalone {

// What to do with stored history that a new workload has no use for.
enum class Unplanned : std::uint8_t { Refuse, Drop };

// precis with no upstream: it takes remote writes, keeps what the workload needs of them, and answers from that alone.
// All identities see the same data.
class Service final : public metrics::Backend {
 public:
  // Fails on a workload that cannot be met, and on a folder that is damaged or in use.
  Service(metrics::Settings settings, planner::Workload workload, Unplanned unplanned);
  ~Service() override;

  Result<metrics::Answer> answer(const http::Headers& identity, const metrics::QueryRequest& request,
                                 const Cancellation& cancellation) override;
  // Whatever the receipt does not refuse is durable.
  Result<metrics::Receipt> write(const http::Headers& identity, const metrics::WriteRequest& request) override;
  std::string plan_json(const http::Headers& identity) override;
  const metrics::Meters& meters() const override;

  // After an error the old workload goes on.
  Result<void> adopt(planner::Workload workload);
  // The kept series that match any of these selectors, or all of them, sorted.
  std::vector<promql::Labels> series(const std::vector<std::string>& selectors, Interval span,
                                     const Cancellation& cancellation);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace precis::standalone
