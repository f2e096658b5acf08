#pragma once

#include "sql/pricing.h"
#include "tables/store.h"

// A cluster computes a query's partial aggregate as state, so that the rewrite need not know where it came from.
namespace precis::sql {

// The name that EXPLAIN shows.
inline constexpr const char* kPassingView = "(of this query)";

// The table with one more view, the last, which serves the aggregation and which the catalog never hears of. Fails with
// the reason if there can be none.
tables::TablePtr with_passing_view(tables::Store& store, const tables::Table& table, Aggregation aggregation,
                                   const summary::AccuracyTarget& target, const Zone& zone);

// The route's table, once the job's cluster has built the state that the route lacks.
tables::TablePtr with_state_for(tables::Store& store, const Route& route, const tables::Job& job);

}  // namespace precis::sql
