#pragma once

#include <optional>

#include "base/error.h"
#include "http/message.h"
#include "metrics/request.h"

namespace precis::server {

struct ParsedQuery {
  metrics::QueryRequest request;
  std::optional<Millis> timeout;
};

// Those of the body, and then those of the URL. Fails on a body that is not a form, or is not there whole.
http::Form parameters_of(const http::Request& request);
// Of a name's values the first counts. Empty if there is none.
std::string_view value_of(const http::Form& parameters, std::string_view name);

// Reads a request to /api/v1/query or /api/v1/query_range as Prometheus would. Fails if Prometheus would refuse it, or
// if anything in it could change the answer in a way that precis does not follow.
ParsedQuery parse_query_request(const http::Request& request, const http::Form& parameters);

// From the optional `start` and `end` of /precis/forget. Fails on any other parameter.
Interval span_to_forget(const http::Request& request);

struct ParsedListing {
  std::vector<std::string> selectors;
  Interval span;
};
// For a request that lists series or labels. Fails on a malformed one.
ParsedListing parse_listing_request(const http::Request& request);

}  // namespace precis::server
