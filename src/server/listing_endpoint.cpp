#include "server/listing_endpoint.h"

#include <re2/re2.h>
#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>

#include <set>

#include "server/query_request.h"
#include "server/responses.h"

namespace precis::server {
namespace {

namespace json = boost::json;

http::Response success(json::array data) {
  return with_body("application/json", serialize(json::object{{"status", "success"}, {"data", std::move(data)}}));
}

http::Response list_series(standalone::Service& service, const http::Request& request,
                           const Cancellation& cancellation) {
  const ParsedListing asked = parse_listing_request(request);
  if (asked.selectors.empty()) fail(ErrorCode::InvalidArgument, "the parameter 'match[]' is missing");
  json::array data;
  for (const promql::Labels& labels : service.series(asked.selectors, asked.span, cancellation)) {
    json::object& series = data.emplace_back(json::object()).as_object();
    for (const auto [name, value] : labels) series[name] = value;
  }
  return success(std::move(data));
}

// The values of the label that the path names, or else the names of all.
http::Response list_labels(standalone::Service& service, const http::Request& request,
                           const Cancellation& cancellation) {
  static const RE2 paths("/api/v1/(?:labels|label/([^/]+)/values)");
  std::string_view label;
  if (!RE2::FullMatch(request.path(), paths, &label)) return not_found("there is no " + std::string(request.path()));
  const ParsedListing asked = parse_listing_request(request);
  const std::vector<promql::Labels> found = service.series(asked.selectors, asked.span, cancellation);
  std::set<std::string_view> texts;
  for (const promql::Labels& labels : found) {
    for (const auto [name, value] : labels) {
      if (label.empty() || name == label) texts.insert(label.empty() ? name : value);
    }
  }
  return success(json::array(texts.begin(), texts.end()));
}

}  // namespace

Endpoints listing_endpoints(standalone::Service& service) {
  return {{"/api/v1/series", Guard::None, std::bind_front(list_series, std::ref(service))},
          {"/api/v1/label*", Guard::None, std::bind_front(list_labels, std::ref(service))}};
}

}  // namespace precis::server
