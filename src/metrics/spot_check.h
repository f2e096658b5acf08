#pragma once

#include <absl/functional/function_ref.h>

#include <functional>
#include <map>
#include <mutex>
#include <random>

#include "metrics/meters.h"
#include "metrics/query_reply.h"
#include "metrics/scheduler.h"
#include "metrics/upstream.h"

namespace precis::metrics {

// How an answer of precis's departs from the upstream's, if it does. Data may arrive between any two answers. So on a
// difference precis is asked afresh, between two answers of the upstream's, and only what those agree on counts.
std::optional<std::string> lasting_difference(const QueryReply& ours, absl::FunctionRef<QueryReply()> ask_upstream,
                                              absl::FunctionRef<QueryReply()> ask_afresh, double tolerance = kLastBits);

// The safety net: compares a sample of exact answers with the upstream's, after they have been sent.
class SpotCheck {
 public:
  using Ask = std::function<Answer(const http::Headers& identity, const QueryRequest&, const Cancellation&)>;

  SpotCheck(http::Client upstream, Meters& meters, Ask ask_precis);

  // Fails if a query like this one was answered wrongly of late.
  void require_trusted(const std::string& query);
  void consider(const http::Headers& identity, const QueryRequest& request, const Answer& answer);

 private:
  void compare(const http::Headers& identity, QueryRequest request, const std::string& body,
               const Cancellation& cancellation);

  const http::Client upstream_;
  Meters& meters_;
  const Ask ask_precis_;
  std::atomic<Instant> next_at_;

  std::mutex mutex_;
  std::minstd_rand chance_{std::random_device()()};
  std::map<std::string, Instant> distrusted_until_;

  Scheduler scheduler_{1};
};

}  // namespace precis::metrics
