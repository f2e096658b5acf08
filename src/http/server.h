#pragma once

#include <functional>
#include <memory>
#include <string>

#include "base/cancellation.h"
#include "http/message.h"

namespace precis::http {

// Called on the connection's own thread, so it may block. The cancellation fires when the client hangs up.
using Handler = std::function<Response(Request&, const Cancellation&)>;

// Serves HTTP/1.1 from construction on. The destructor stops accepting, and lets requests in flight finish.
class Server {
 public:
  // `address` is host:port; port 0 takes any free one. Fails if it cannot listen there.
  Server(const std::string& address, Handler handler);
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server();

  std::string address() const;

 private:
  class Listener;
  std::unique_ptr<Listener> listener_;
};

}  // namespace precis::http
