#pragma once

#include "base/cancellation.h"
#include "metrics/request.h"
#include "metrics/write_request.h"
#include "planner/workload.h"

namespace precis::metrics {

// Answers PromQL and takes remote writes. Safe to call from many threads.
// An identity is the request headers that could make an upstream answer differently.
class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  // An error says why precis does not answer it.
  virtual Result<Answer> answer(const http::Headers& identity, const QueryRequest& request,
                                const Cancellation& cancellation) = 0;
  // After an error the sender may try again, and nothing then counts twice.
  virtual Result<Receipt> write(const http::Headers& identity, const WriteRequest& request) = 0;

  // The plan for this identity's queries, as JSON.
  virtual std::string plan_json(const http::Headers& identity) = 0;
  // Drops this identity's state for a span. For all time, also what was learned of its queries.
  virtual void forget(const http::Headers& identity, Interval span) = 0;
  // Takes another workload, and keeps the state. Fails, and changes nothing, on one that it cannot serve.
  virtual void redeclare(planner::Workload workload) = 0;
  virtual const Meters& meters() const = 0;
};

}  // namespace precis::metrics
