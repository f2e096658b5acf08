#pragma once

#include <array>
#include <atomic>

#include "http/client.h"
#include "metrics/backend.h"
#include "server/history.h"

namespace precis::server {

// Answers the PromQL that the backend can, and leaves the rest to the upstream, if there is one.
class Proxy {
 public:
  Proxy(std::optional<http::Client> upstream, metrics::Backend& backend)
      : upstream_(std::move(upstream)), backend_(backend) {}

  // A request to /api/v1/query or /api/v1/query_range.
  http::Response query(http::Request& request, const Cancellation& cancellation);
  // Any request, if there is an upstream.
  http::Response relay(http::Request& request, std::string_view reason, const Cancellation& cancellation) const;

  History& history() { return history_; }
  std::string own_metrics() const;

 private:
  Result<http::Response> answer(const http::Request& request, const Result<http::Form>& parameters, Mode mode,
                                const Cancellation& cancellation);
  http::Response fall_back(http::Request& request, Mode mode, const Error& reason, const Cancellation& cancellation);

  std::optional<http::Client> upstream_;
  metrics::Backend& backend_;
  History history_;
  std::array<std::atomic<std::uint64_t>, metrics::kExecutionNames.size()> queries_{};
};

}  // namespace precis::server
