#pragma once

#include "http/client.h"
#include "metrics/backend.h"
#include "server/access.h"
#include "server/own_metrics.h"

namespace precis::server {

// Answers the queries that precis can, serves its own endpoints, and relays everything else to any upstream.
class Proxy {
 public:
  Proxy(std::optional<http::Client> upstream, metrics::Backend& service, const Access& access)
      : upstream_(std::move(upstream)), service_(service), access_(access) {}

  http::Response handle(http::Request& request, const Cancellation& cancellation);
  // Its part of /precis/metrics.
  std::string own_page() const { return own_metrics(queries_, service_.meters()); }

 private:
  http::Response query(http::Request& request, const Cancellation& cancellation);
  Result<http::Response> answer(const http::Request& request, bool strict, const Cancellation& cancellation);
  http::Response relay(http::Request& request, std::string_view reason, const Cancellation& cancellation) const;
  http::Response own_endpoint(const http::Request& request);
  http::Response forget(const http::Request& request);

  std::optional<http::Client> upstream_;
  metrics::Backend& service_;
  const Access& access_;
  QueryCounts queries_{};
};

}  // namespace precis::server
