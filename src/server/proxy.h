#pragma once

#include "http/client.h"
#include "metrics/service.h"
#include "rules/ruler.h"
#include "server/access.h"
#include "server/own_metrics.h"

namespace precis::server {

// Answers the queries that precis can, serves its own endpoints, and relays everything else to the upstream.
class Proxy {
 public:
  Proxy(http::Client upstream, metrics::Service& service, const rules::Ruler* ruler, std::optional<Access> rules_access)
      : upstream_(std::move(upstream)), service_(service), ruler_(ruler), rules_access_(std::move(rules_access)) {}

  http::Response handle(http::Request& request, const Cancellation& cancellation);

 private:
  http::Response query(http::Request& request, const Cancellation& cancellation);
  Result<http::Response> answer(const http::Request& request, bool strict, const Cancellation& cancellation);
  http::Response relay(http::Request& request, std::string_view reason, const Cancellation& cancellation) const;
  http::Response own_endpoint(const http::Request& request);

  http::Client upstream_;
  metrics::Service& service_;
  const rules::Ruler* ruler_;           // Null without --rules.
  std::optional<Access> rules_access_;  // Unset if anyone may see them.
  QueryCounts queries_{};
};

}  // namespace precis::server
