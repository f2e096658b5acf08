#pragma once

#include "metrics/service.h"
#include "rules/endpoint.h"
#include "rules/ends.h"
#include "rules/options.h"

// The ends of rules that run beside an upstream.
namespace precis::rules {

struct Upstream {
  http::Client client;
  std::string url;
  Credentials credentials;
};

// Asks the service, and the upstream wherever the service declines.
Query query_end(metrics::Service& service, const Upstream& upstream);

// Remote write 1.0, to the options' URL or else to the upstream.
Write write_end(const Upstream& upstream, const Options& options);

}  // namespace precis::rules
