#pragma once

#include <memory>
#include <string>

#include "base/time.h"

namespace precis::sql {
class Database;
}

namespace precis::postgres {

struct ServerOptions {
  std::string listen;
  std::string password;  // With none, only this machine's programs may connect.
  std::string tls_cert_file;
  std::string tls_key_file;
  Millis time_limit;
};

// Serves the Postgres protocol from construction on. The destructor lets the requests in flight finish.
class Server {
 public:
  Server(sql::Database& database, const ServerOptions& options);
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server();

  std::string address() const;

 private:
  class Doorway;
  std::unique_ptr<Doorway> doorway_;
};

}  // namespace precis::postgres
