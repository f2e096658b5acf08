#pragma once

#include "base/error.h"
#include "http/message.h"

namespace precis::server {

http::Response with_body(std::string_view content_type, std::string body, unsigned status = 200);
// In Prometheus's shape, which Grafana shows.
http::Response error_response(unsigned status, std::string_view type, std::string_view cause);
http::Response refusal(const Error& error);
http::Response forbidden(const Error& error);
http::Response not_found(std::string_view cause);

}  // namespace precis::server
