#pragma once

#include <optional>

#include "planner/workload.h"
#include "postgres/server.h"
#include "server/access.h"
#include "server/serve.h"
#include "sql/advisor.h"
#include "sql/keeper.h"
#include "sql/session_pool.h"

namespace precis::server {

// The endpoints of a data folder.
class TableService {
 public:
  TableService(const ServeOptions& options, const Access& access, const planner::Workload& workload,
               std::uint64_t memory_limit);

  // Fails on a bad workload. Otherwise the result puts it in force.
  std::function<void()> prepare_workload(const planner::Workload& workload) { return advisor_.prepare(workload); }

  // Whether a path is one of these endpoints. With no upstream, the others come here too.
  static bool owns(std::string_view path);
  // The reply of a server that has no data folder.
  static http::Response absent();

  http::Response handle(http::Request& request, const Cancellation& cancellation);
  void reload_certificate() {
    if (postgres_) postgres_->reload_certificate();
  }

 private:
  http::Response run_sql(http::Request& request, const Cancellation& cancellation);
  http::Response append(http::Request& request, const Cancellation& cancellation);

  const Access& access_;
  sql::Database database_;
  sql::Advisor advisor_;
  sql::SessionPool sessions_;
  sql::Keeper keeper_;
  std::optional<postgres::Server> postgres_;
};

}  // namespace precis::server
