#pragma once

#include "sql/aggregation.h"
#include "summary/accuracy.h"
#include "tables/engine.h"

namespace precis::sql {

// The sketch to keep for a measure. Nothing: keep it exactly.
using SketchChoice = std::function<std::optional<tables::SketchShape>(const Measure&)>;

// The usual family for each measure that has one, sized for the target. Fails if no sketch can meet it.
SketchChoice sketches_meeting(const summary::AccuracyTarget& target, const Aggregation& aggregation);

// The state that serves the aggregation and all that is coarser. Fails with the reason if there is none.
std::vector<tables::View> define_views(const std::string& name, const Aggregation& aggregation,
                                       const SketchChoice& sketch_for, tables::Connection& connection);

}  // namespace precis::sql
