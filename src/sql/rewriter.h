#pragma once

#include "sql/analysis.h"
#include "sql/database.h"
#include "sql/execution.h"
#include "sql/pricing.h"
#include "sql/sighting.h"
#include "tables/store.h"

namespace precis::sql {

// Answers one statement's aggregations from their cheapest views, and keeps the account of that.
class Rewriter : public PlanReader {
 public:
  using FindTable = std::function<tables::TablePtr(const std::string&)>;
  struct Rules {
    Mode mode;
    summary::AccuracyTarget target;
    bool observed = false;  // The planner wants to hear of what no declared view serves.
    std::string why_raw = "the mode is raw";
    const tables::Job* offload = nullptr;  // Its cluster reads the segments that no state covers.
    bool runs = true;                      // A plain EXPLAIN gives the cluster no work.
  };

  Rewriter(Database& database, tables::Connection& connection, FindTable find_table, Rules rules)
      : store_(database.store()),
        costs_(database.costs),
        connection_(connection),
        find_table_(std::move(find_table)),
        rules_(std::move(rules)) {}

  Result<std::string> serve(const Aggregation& aggregation) override;
  void reads_rows(const std::string& table, const std::string& reason) override;

  const Execution& execution() const { return execution_; }
  const std::vector<SightingPtr>& sightings() const { return sightings_; }
  // Reading all the rows here instead is not what the user asked for.
  const std::optional<Error>& cluster_failure() const { return cluster_failure_; }
  bool estimates() const { return execution_.accuracy != "exact"; }
  bool reads_only_memory() const { return execution_.used_state && !reads_files_; }
  bool reads_raw_rows() const { return execution_.built > 0 || !execution_.reason.empty(); }

 private:
  Route route_through(const tables::View& view, const tables::TablePtr& table, const Aggregation& aggregation,
                      const Zone& zone, double raw);
  Route route_without_view(const Aggregation& aggregation, const tables::Table& table, const Zone& zone, double raw);
  Route offloaded(const Route& route, const Aggregation& aggregation, const Zone& zone, double raw);
  std::string merged_query(const Aggregation& aggregation, const Route& route);
  std::string partial_query(const Route& route, tables::Segments segments, Interval times);
  void record(const Route& route, const Route& before_offload);

  tables::Store& store_;
  const planner::OperationCosts& costs_;
  tables::Connection& connection_;
  FindTable find_table_;
  Rules rules_;
  Execution execution_;
  std::vector<SightingPtr> sightings_;
  std::optional<Error> cluster_failure_;
  bool reads_files_ = false;
};

}  // namespace precis::sql
