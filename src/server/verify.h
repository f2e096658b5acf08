#pragma once

#include <optional>

#include "http/client.h"
#include "planner/workload.h"

namespace precis::server {

struct VerifyOptions {
  http::ClientOptions upstream;
  http::Headers headers;
  std::optional<Millis> allowed_lateness;
  std::optional<Time> end;  // Of each query's last refresh. Unset: a minute ago.
};

// Asks each query of precis and of the upstream, at first sight and refreshed, and prints a row for it.
// Fails if any answer differs, or if the upstream gives none.
void verify(planner::Workload workload, const VerifyOptions& options);

}  // namespace precis::server
