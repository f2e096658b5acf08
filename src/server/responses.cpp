#include "server/responses.h"

#include <fmt/format.h>

#include "metrics/reply.h"

namespace precis::server {

http::Response with_body(std::string_view content_type, std::string body, unsigned status) {
  return {status, {{"Content-Type", std::string(content_type)}}, {std::move(body)}};
}

http::Response error_response(unsigned status, std::string_view type, std::string_view cause) {
  return with_body("application/json",
                   fmt::format(R"({{"status":"error","errorType":"{}","error":{}}})", type,
                               metrics::json_string("precis: " + http::printable(cause))),
                   status);
}

http::Response refusal(const Error& error) {
  if (error.code == ErrorCode::InvalidArgument) return error_response(400, "bad_data", error.message);
  const bool upstream_failed = error.code == ErrorCode::Unavailable || error.code == ErrorCode::Corrupt;
  return upstream_failed ? error_response(503, "unavailable", error.message)
                         : error_response(422, "execution", error.message);
}

http::Response forbidden(const Error& error) { return error_response(403, "forbidden", error.message); }

http::Response not_found(std::string_view cause) { return error_response(404, "not_found", cause); }

}  // namespace precis::server
