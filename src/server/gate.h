#pragma once

#include <atomic>
#include <functional>
#include <vector>

#include "http/server.h"
#include "server/access.h"

namespace precis::server {

// What every request passes in every mode: the token, the limit on concurrent work, the log, and the endpoints that
// watch the process.
class Gate {
 public:
  using Page = std::function<std::string()>;

  Gate(const Access& access, std::size_t most_requests) : access_(access), most_requests_(most_requests) {}

  // Each gives a part of /precis/metrics. Set before the first request.
  std::vector<Page> pages;

  http::Response handle(http::Request& request, const Cancellation& cancellation, const http::Handler& next);

 private:
  http::Response admit(http::Request& request, const Cancellation& cancellation, const http::Handler& next);
  std::string own_page() const;

  const Access& access_;
  const std::size_t most_requests_;
  std::atomic<std::size_t> requests_ = 0;
  std::atomic<std::uint64_t> refused_busy_ = 0;
  std::atomic<std::uint64_t> refused_token_ = 0;
};

}  // namespace precis::server
