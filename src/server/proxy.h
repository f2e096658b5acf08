#pragma once

#include "http/client.h"
#include "metrics/service.h"
#include "server/own_metrics.h"

namespace precis::server {

// Answers the queries that precis can, serves its own endpoints, and relays everything else to the upstream.
class Proxy {
 public:
  Proxy(std::optional<http::Client> upstream, metrics::Backend& service)
      : upstream_(std::move(upstream)), service_(service) {}

  http::Response handle(http::Request& request, const Cancellation& cancellation);

 private:
  http::Response query(http::Request& request, const Cancellation& cancellation);
  Result<http::Response> answer(const http::Request& request, bool strict, const Cancellation& cancellation);
  http::Response relay(http::Request& request, std::string_view reason, const Cancellation& cancellation) const;
  http::Response own_endpoint(const http::Request& request);

  std::optional<http::Client> upstream_;
  metrics::Backend& service_;
  QueryCounts queries_{};
};

}  // namespace precis::server
