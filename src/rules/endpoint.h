#pragma once

#include <string>

#include "http/client.h"

namespace precis::rules {

// What precis shows to one server.
class Credentials {
 public:
  Credentials() = default;
  // Takes any user and password out of the URL, which may then be logged. No error quotes a secret.
  Credentials(std::string& url, std::string headers_file, std::string_view flag);

  bool empty() const { return basic_.empty() && headers_file_.empty(); }
  // Reads the file each time, so that a token can be replaced.
  http::Headers headers() const;

 private:
  std::string basic_;
  std::string headers_file_;
};

// One path of a server.
struct Endpoint {
  // `path` is added to the URL's own.
  static Endpoint at(std::string url, std::string path, const std::string& headers_file, const std::string& ca_file,
                     std::string_view flag);

  // The reply has all its body in `start`. Fails if there is none, or if it is larger than the limit.
  http::Response post(http::Request request, std::size_t bytes_limit, const Cancellation& cancellation) const;
  // The status and the start of the body, for a message.
  std::string describe(const http::Response& refusal) const;

  http::Client client;
  Credentials credentials;
  std::string path;
  std::string url;  // With the path, and with no secret.
};

// Calls `send` again after an Unavailable error, a few times within about two seconds.
Result<void> with_retries(const std::function<Result<void>()>& send, const Cancellation& cancellation);

// What a status other than 2xx says of trying again.
ErrorCode code_of_status(unsigned status);

}  // namespace precis::rules
