#pragma once

#include "server/access.h"
#include "server/endpoint.h"

namespace precis::server {

class MetricService;
class TableService;

// Serves the page at /precis/, and what its script asks for.
class Page {
 public:
  // A service is null if the server has none. Whoever shows the token of `token_file` may look at every identity.
  Page(const Access& access, MetricService* metrics, TableService* tables, const std::string& token_file)
      : access_(access), metrics_(metrics), tables_(tables), operator_access_(token_file, "https") {}

  Endpoints endpoints();
  void reload_token() { operator_access_.reload(); }

 private:
  class Visit;

  http::Response markup() const;
  http::Response data(const http::Request& request, const Cancellation& cancellation) const;

  const Access& access_;
  MetricService* metrics_;
  TableService* tables_;
  Access operator_access_;
};

}  // namespace precis::server
