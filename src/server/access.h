#pragma once

#include <string>

#include "base/error.h"
#include "http/message.h"

namespace precis::server {

// Who may run SQL and write: a program on this machine that connects directly, or a client that shows the token.
class Access {
 public:
  // With no file there is no token.
  explicit Access(const std::string& token_file);

  // An error says what makes the client look remote, or like a web page.
  Result<void> check(const http::Request& request) const;
  std::string token() const { return token_; }

 private:
  std::string token_;
};

}  // namespace precis::server
