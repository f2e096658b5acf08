#pragma once

#include <atomic>
#include <functional>
#include <vector>

#include "server/access.h"
#include "server/endpoint.h"

namespace precis::server {

// Takes every request to its endpoint, past the token, the limit on concurrent work and the log. It answers those that
// watch the process itself.
class Gate {
 public:
  Gate(const Access& access, std::size_t most_requests) : access_(access), most_requests_(most_requests) {}

  // Before the first request. The longest path that matches wins, and of equal ones the first.
  void add(Endpoints endpoints) { endpoints_.append_range(std::move(endpoints)); }
  // A part of /precis/metrics.
  void add_metrics(std::function<std::string()> part) { metric_parts_.push_back(std::move(part)); }

  http::Response handle(http::Request& request, const Cancellation& cancellation);

 private:
  http::Response admit(http::Request& request, const Cancellation& cancellation);
  http::Response dispatch(http::Request& request, const Cancellation& cancellation) const;
  const Endpoint* endpoint_at(std::string_view path) const;
  std::string own_metrics() const;

  const Access& access_;
  const std::size_t most_requests_;
  Endpoints endpoints_;
  std::vector<std::function<std::string()>> metric_parts_;
  std::atomic<std::size_t> requests_ = 0;
  std::atomic<std::uint64_t> refused_busy_ = 0;
  std::atomic<std::uint64_t> refused_token_ = 0;
};

}  // namespace precis::server
