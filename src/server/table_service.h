#pragma once

#include <atomic>
#include <optional>

#include "planner/workload.h"
#include "postgres/server.h"
#include "server/access.h"
#include "server/endpoint.h"
#include "server/history.h"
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

  void reload_certificate() {
    if (postgres_) postgres_->reload_certificate();
  }

  Endpoints endpoints();
  // Its part of /precis/metrics.
  std::string own_metrics() const;

  http::Response run_sql(http::Request& request, const Cancellation& cancellation);
  History& history() { return history_; }
  // There is one plan, which learns from every client. Only the second shows the texts that others have sent.
  std::string plan_json(const http::Headers& viewer);
  std::string whole_plan_json() { return advisor_.plan_json(); }

 private:
  http::Response answer(http::Request& request, Mode mode, const Cancellation& cancellation);
  void note(const http::Headers& viewer, std::string_view text, Outcome outcome);
  void note_postgres(std::string_view user, std::string_view statement, Mode mode, const sql::Execution* execution,
                     Instant began);
  http::Response append(http::Request& request, const Cancellation& cancellation);

  struct {
    std::atomic<std::uint64_t> summary, raw, errors, appended_batches, refused_batches;
  } counts_;
  History history_;
  sql::Database database_;
  sql::Advisor advisor_;
  sql::SessionPool sessions_;
  sql::Keeper keeper_;
  std::optional<postgres::Server> postgres_;
};

}  // namespace precis::server
