#pragma once

#include <map>
#include <mutex>

#include "planner/deployment.h"
#include "sql/sighting.h"
#include "tables/store.h"

namespace precis::sql {

// A data folder, as all the sessions of one process share it.
class Database {
 public:
  Database(const Path& folder, std::optional<std::uint64_t> memory_limit,
           tables::Creation creation = tables::Creation::Now);

  tables::Store& store() { return store_; }

  // The newest snapshot, whose tables DuckDB then knows by name.
  tables::SnapshotPtr published_snapshot();

  using Targets = std::map<std::string, summary::AccuracyTarget, std::less<>>;  // By the query's text.
  std::atomic<std::shared_ptr<const Targets>> declared_targets = std::make_shared<const Targets>();
  // Set before the first session starts.
  planner::OperationCosts costs;
  std::function<void(const SightingPtr&, const std::string& query)> on_sighting;

 private:
  tables::Store store_;
  std::mutex mutex_;
  tables::Connection publisher_;
  tables::SnapshotPtr published_ = std::make_shared<tables::Snapshot>();
};

}  // namespace precis::sql
