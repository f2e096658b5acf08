#pragma once

#include "http/server.h"
#include "metrics/meters.h"
#include "server/access.h"
#include "server/history.h"

namespace precis::server {

struct PageOptions {
  const metrics::Meters* meters = nullptr;  // Null if the server answers no PromQL.
  bool has_tables = false;
  std::string token_file{};  // Whoever shows its token may look at every identity.
};

// Stands in front of the server's other routes. It notes how each query fares, and serves the page at /precis/.
class Page {
 public:
  Page(const PageOptions& options, http::Handler routes);

  http::Response handle(http::Request& request, const Cancellation& cancellation);
  void reload_token() { operator_access_.reload(); }

 private:
  class Visit;

  http::Response timed(History& history, const http::Headers& identity, Asked asked, http::Request& request,
                       const Cancellation& cancellation);

  PageOptions options_;
  http::Handler routes_;
  Access operator_access_;
  History metrics_;
  History tables_;
};

}  // namespace precis::server
