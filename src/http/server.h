#pragma once

#include <functional>
#include <memory>
#include <string>

#include "base/cancellation.h"
#include "http/message.h"

namespace precis::http {

// Called on the connection's own thread, so it may block. The cancellation fires when the client hangs up.
using Handler = std::function<Response(Request&, const Cancellation&)>;

struct ServerOptions {
  std::string address;  // host:port. Port 0 takes any free one.
  // In PEM. With them the server speaks only TLS.
  std::string certificate_file{};
  std::string key_file{};
  // Grants memory for a request's body for as long as its result lives. If that is null, the body streams.
  std::function<std::shared_ptr<void>(std::size_t bytes)> reserve = nullptr;
};

// Serves HTTP/1.1 from construction on. The destructor stops accepting, and lets requests in flight finish.
class Server {
 public:
  // Fails if it cannot listen there, or use the certificate.
  Server(ServerOptions options, Handler handler);
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server();

  std::string address() const;
  // For new connections. Fails, and keeps the old one, if the files are bad.
  void reload_certificate();

 private:
  class Listener;
  std::unique_ptr<Listener> listener_;
};

}  // namespace precis::http
