#include "http/origin.h"

#include <boost/url/parse.hpp>

namespace precis::http {

std::string origin_of(std::string_view url) {
  const auto parsed = boost::urls::parse_uri(url);
  return parsed ? std::string(parsed->scheme()) + "://" + std::string(parsed->encoded_host_and_port()) : "";
}

}  // namespace precis::http
