#pragma once

#include "planner/plan.h"
#include "sql/sighting.h"
#include "tables/store.h"

// The two steps between tables and the planner.
namespace precis::sql {

// What the planner needs to know of the tables that these read. Distinct values are counted in the newest rows.
planner::Facts measure_tables(tables::Store& store, tables::Connection& connection, const tables::Snapshot& snapshot,
                              const std::vector<SightingPtr>& sightings, const planner::Facts& declared);

// The views that carry out the planner's choice for each sighting, by table.
std::multimap<std::string, tables::View> views_for(std::span<const SightingPtr> sightings,
                                                   std::span<const planner::Choice> choices,
                                                   tables::Connection& connection, Executor& executor);

}  // namespace precis::sql
