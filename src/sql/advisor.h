#pragma once

#include <set>

#include "planner/plan.h"
#include "sql/database.h"
#include "sql/sighting.h"

namespace precis::sql {

// Keeps the views that the planner chooses for a workload's SQL and for the queries that keep arriving.
class Advisor {
 public:
  // Fails, naming the line, on a declared query that is not one statement.
  Advisor(Database& database, planner::Workload workload, std::uint64_t memory_limit);

  // These three from any thread. The first fails as the constructor does, or its result puts the workload in force.
  std::function<void()> prepare(planner::Workload workload);
  void observe(const SightingPtr& sighting, const std::string& text);
  std::string plan_json();

  // Plans anew if the queries or the data have changed enough, and then builds and drops views. From one thread.
  void advise(const tables::Job& job);

 private:
  // Sightings that differ only in where their time range lies.
  struct Habit {
    SightingPtr latest;
    std::string text;
    Instant first_seen;
    Instant last_seen;
    std::uint64_t count = 0;

    Millis period() const;
  };
  struct Asked {
    std::string key;
    planner::Query query;
    std::vector<SightingPtr> sightings;  // One for each demand.
  };

  std::vector<Asked> learned(const tables::Snapshot& snapshot);
  std::vector<Asked> declared(tables::Connection& connection, Executor& executor);
  bool is_due(const tables::Snapshot& snapshot, const std::vector<Asked>& habits);
  void keep_views(const std::multimap<std::string, tables::View>& wanted, const tables::Job& job);

  Database& database_;
  planner::Workload workload_;
  Instant started_ = Clock::now();

  std::mutex mutex_;
  std::map<std::string, Habit> habits_;
  std::string plan_json_;
  std::optional<planner::Workload> next_workload_;

  std::string planned_for_;
  Instant planned_at_{};
  std::map<std::string, planner::QueryPlan> running_;
  std::set<std::string> own_views_;  // The fingerprints of those that a plan of this process has wanted.
  std::set<std::string> warnings_;
};

}  // namespace precis::sql
