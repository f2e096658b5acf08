#include "http/url.h"

#include <absl/strings/str_split.h>
#include <boost/url/parse.hpp>

#include <algorithm>

namespace precis::http {

std::string origin_of(std::string_view url) {
  const auto parsed = boost::urls::parse_uri(url);
  return parsed ? std::string(parsed->scheme()) + "://" + std::string(parsed->encoded_host_and_port()) : "";
}

std::optional<std::string> percent_decoded(std::string_view text) {
  const auto checked = boost::urls::make_pct_string_view(text);
  return checked ? std::optional(checked->decode()) : std::nullopt;
}

bool may_climb(std::string_view path) {
  const std::optional<std::string> decoded = percent_decoded(path);
  if (!decoded) return true;
  const std::vector<std::string_view> segments = absl::StrSplit(*decoded, absl::ByAnyChar("/\\;#"));
  return std::ranges::contains(segments, "..");
}

}  // namespace precis::http
