#pragma once

#include <functional>
#include <memory>
#include <string>

#include "postgres/witness.h"

namespace precis::sql {
class Database;
}

namespace precis::postgres {

struct ServerOptions {
  std::string listen;
  // Asked at each login, from any thread. While it is empty, only this machine's programs may connect.
  std::function<std::string()> password;
  std::string tls_cert_file;
  std::string tls_key_file;
  Millis time_limit;
  Witness witness;
};

// Serves the Postgres protocol from construction on. The destructor lets the requests in flight finish.
class Server {
 public:
  Server(sql::Database& database, const ServerOptions& options);
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server();

  std::string address() const;
  // For new connections. Fails, and keeps the old one, if the files are bad.
  void reload_certificate();

 private:
  class Doorway;
  std::unique_ptr<Doorway> doorway_;
};

}  // namespace precis::postgres
