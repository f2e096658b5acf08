#pragma once

#include <optional>
#include <string>

#include "base/error.h"
#include "http/client.h"
#include "metrics/settings.h"
#include "rules/options.h"

namespace precis::server {

struct ServeOptions {
  http::ClientOptions upstream;
  std::string listen = "127.0.0.1:9095";
  std::string workload_file;
  std::optional<Millis> max_staleness;
  std::optional<Millis> allowed_lateness;
  std::optional<std::uint64_t> memory_limit;  // Unset: the workload's, or else the default.
  std::string data_folder;
  bool drop_unplanned = false;
  std::string token_file;
  std::string page_token_file;
  std::optional<Millis> sql_timeout;
  std::string pg_listen;
  bool manual_compaction = false;
  std::string tls_cert_file, tls_key_file;
  std::size_t max_concurrent_requests = 1024;
  std::size_t max_series = metrics::Settings().max_series;
  std::string log_format = "logfmt";
  std::string log_level = "info";
  rules::Options rules;
};

// Serves until SIGINT or SIGTERM, and then finishes the requests in flight. SIGHUP reloads its files.
// An invalid argument is a wrong flag.
Result<void> serve(const ServeOptions& options);

}  // namespace precis::server
