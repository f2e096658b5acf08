#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "base/error.h"
#include "http/message.h"

namespace precis::server {

// Carries the token where Authorization is meant for the upstream. It goes no further than precis.
inline constexpr std::string_view kTokenHeader = "X-Precis-Token";

// Who may run SQL and write: a program on this machine that connects directly, or a client that shows the token.
// Safe to use from many threads.
class Access {
 public:
  // With no file there is no token. `scheme` is the listener's.
  Access(std::string token_file, std::string scheme);

  // An error says what makes the client look remote, or like a web page.
  Result<void> check(const http::Request& request) const;
  // Empty if there is none.
  std::string token() const { return has_token() ? *token_.load() : ""; }

  bool has_token() const { return !token_file_.empty(); }
  // Moves the token out of Authorization, which would be sent on.
  void set_token_apart(http::Request& request) const;
  // Fails, and keeps the token, if the file is bad.
  void reload();

 private:
  std::string token_file_;
  std::string scheme_;
  std::atomic<std::shared_ptr<const std::string>> token_;
  // A client that still sends the one before must not pass it to the upstream.
  std::atomic<std::shared_ptr<const std::string>> former_token_;
};

}  // namespace precis::server
