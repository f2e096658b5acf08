#include "server/listing_endpoint.h"

#include <re2/re2.h>
#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>

#include <set>

#include "server/query_request.h"

namespace precis::server {

std::optional<std::string> list_kept(const http::Request& request, standalone::Service& service,
                                     const Cancellation& cancellation) {
  static const RE2 paths("/api/v1/(?:(series)|labels|label/([^/]+)/values)");
  std::string_view whole_series;
  std::string_view label;
  if (!RE2::FullMatch(request.path(), paths, &whole_series, &label)) return std::nullopt;

  const ParsedListing asked = parse_listing_request(request);
  if (!whole_series.empty() && asked.selectors.empty())
    fail(ErrorCode::InvalidArgument, "the parameter 'match[]' is missing");
  const std::vector<promql::Labels> found = service.series(asked.selectors, asked.span, cancellation);
  boost::json::array data;
  std::set<std::string_view> texts;
  for (const promql::Labels& labels : found) {
    if (!whole_series.empty()) data.emplace_back(boost::json::object());
    for (const auto [name, value] : labels) {
      if (!whole_series.empty()) {
        data.back().as_object()[name] = value;
      } else if (label.empty() || name == label) {
        texts.insert(label.empty() ? name : value);
      }
    }
  }
  data.insert(data.end(), texts.begin(), texts.end());
  return boost::json::serialize(boost::json::object{{"status", "success"}, {"data", std::move(data)}});
}

}  // namespace precis::server
