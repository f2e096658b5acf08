#pragma once

#include <unordered_map>

#include "sql/database.h"
#include "sql/executor.h"
#include "sql/rewriter.h"
#include "sql/script.h"

namespace precis::sql {

// Runs statements for one client at a time. Each sees one snapshot.
class Session {
 public:
  // The time limit is for a script's queries together. Backfills and compactions take as long as they need.
  Session(Database& database, Trust trust, std::optional<Millis> time_limit = {});

  // Stops at the first statement that fails.
  void run(std::string_view script, Mode mode, Output& output, const tables::Job& job);

  // Runs nothing.
  Signature describe(const std::string& statement, const Cancellation& cancellation);

  // Runs SQL of precis's own, whatever the trust.
  void prepare(const std::string& script) { connection_.run(script); }
  std::string zone() { return connection_.zone(); }
  void set_zone(const std::string& zone) { connection_.set_zone(zone); }

 private:
  struct KeptPlan {
    Executor::Plan plan;
    Execution execution;
    std::vector<tables::TablePtr> tables;
    std::vector<SightingPtr> sightings;
  };

  void run(const Statement& statement, Mode mode, Output& output, const tables::Job& job);
  void within_limits(std::string_view script, const tables::Job& job, absl::FunctionRef<void()> work);
  void start_clock(const tables::Job& job);
  void take_snapshot();
  tables::TablePtr table(const std::string& name);
  bool tables_have_moved();

  Rewriter::Rules rules_for(const Statement& statement, Mode mode, const tables::Job& job) const;
  bool run_kept(const Statement& statement, const std::string& key, Output& output);
  void run_query(const Statement& statement, const Parsed& parsed, Mode mode, const std::string& key, Output& output,
                 const tables::Job& job);
  void run_other(const Statement& statement, const Parsed& parsed, Mode mode, Output& output, const tables::Job& job);

  Database& database_;
  tables::Connection connection_;
  Executor executor_;
  std::optional<Millis> time_limit_;
  std::string unknown_setting_;  // One that may change what an expression means.

  tables::SnapshotPtr snapshot_;
  std::vector<tables::TablePtr> tables_;  // As the current statement sees them.
  std::unordered_map<std::string, KeptPlan> kept_plans_;
  std::uint64_t evictions_seen_ = 0;
};

}  // namespace precis::sql
