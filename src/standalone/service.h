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
  // Fails on a folder that is damaged or in use. It takes no request before its first `adopt`.
  explicit Service(metrics::Settings settings);
  ~Service() override;

  Result<metrics::Answer> answer(const http::Headers& identity, const metrics::QueryRequest& request,
                                 const Cancellation& cancellation) override;
  // Whatever the receipt does not refuse is durable.
  Result<metrics::Receipt> write(const http::Headers& identity, const metrics::WriteRequest& request) override;
  std::string plan_json(const http::Headers& identity) override;
  // Fails, for there is no other copy.
  void forget(const http::Headers& identity, Interval span) override;
  void redeclare(planner::Workload workload) override { adopt(std::move(workload), Unplanned::Refuse); }
  const metrics::Meters& meters() const override;

  // Fails, and changes nothing, on a workload that cannot be met.
  void adopt(planner::Workload workload, Unplanned unplanned);
  // The kept series that match any of these selectors, or all of them, sorted.
  std::vector<promql::Labels> series(const std::vector<std::string>& selectors, Interval span,
                                     const Cancellation& cancellation);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace precis::standalone
