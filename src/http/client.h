#pragma once

#include <memory>
#include <string>

#include "base/cancellation.h"
#include "http/message.h"

namespace precis::http {

struct ClientOptions {
  std::string url;        // http or https, with an optional path prefix.
  std::string ca_file{};  // Trusted in place of the system's certificate authorities.
  int concurrency = 16;
};

// Talks to one server over a pool of keep-alive connections. Safe to share between threads.
class Client {
 public:
  // Fails on a URL or a CA file that cannot be used.
  explicit Client(const ClientOptions& options);

  // Waits for a free slot, and returns once the response's header is in. The slot is held until the body has been
  // read or dropped; dropping it early closes the connection, which cancels the work on the server.
  Response send(const Request& request, const Cancellation& cancellation) const;

 private:
  class Pool;
  class Exchange;
  std::shared_ptr<Pool> pool_;
};

}  // namespace precis::http
