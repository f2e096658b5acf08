#pragma once

#include "planner/deployment.h"
#include "sql/matching.h"
#include "tables/hot_state.h"

namespace precis::sql {

// A match, with the segments that it would read.
struct Route {
  // Raw rows of covered segments, from a bucket that the time range cuts.
  struct Edge {
    Interval times;
    tables::Segments segments;
  };

  Match match;
  tables::CoveragePtr coverage;
  tables::Segments uncovered{};  // Those that may have rows in the time range.
  std::vector<Edge> edges{};
  double nanoseconds = 0;

  bool reads_rows() const { return !edges.empty() || !uncovered.empty(); }
};

// `folded_share` is what is left of the state files' rows in memory.
Route route_for(const Aggregation& aggregation, Match match, tables::CoveragePtr coverage, double folded_share,
                const Zone& zone, const planner::OperationCosts& costs);

// What DuckDB would take without a view, counting on it to skip what Parquet's statistics let it.
double raw_nanoseconds(const Aggregation& aggregation, const tables::Table& table, const Zone& zone,
                       const planner::OperationCosts& costs);

}  // namespace precis::sql
