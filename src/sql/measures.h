#pragma once

#include "sql/aggregation.h"
#include "summary/family.h"

// How each aggregate function splits into state that merges, and a last step.
namespace precis::sql {

// One name for a function that DuckDB knows by several.
std::string first_name_of(const std::string& function);

summary::Intent intent_of(const Measure& measure);

// If it asks only for the few keys with the most rows or the largest sum: the same as one measure, with no groups.
std::optional<Aggregation> as_heaviest_keys(const Aggregation& aggregation);
// The rows of the original, from a query that yields that measure.
std::string rows_of_heaviest_keys(const Aggregation& original, const std::string& query);

struct Recipe {
  std::vector<tables::StateColumn> parts;  // One that is `ranked_by` another counts among these.
  // Over the merged groups. {0} and {1} stand for the parts' columns, and {f} for a FILTER clause.
  std::string finish;
  std::string finish_one{};  // Over one group that needs no merge. Empty if there is no such way.
};

// Both are for the measure with this filter in place of its own. Nothing if it has no such state.
std::optional<Recipe> exact_recipe(const Measure& measure, const std::optional<Scalar>& filter);
std::optional<Recipe> sketch_recipe(const Measure& measure, const std::optional<Scalar>& filter,
                                    tables::SketchShape shape);

// The families that can estimate it, with the usual choice first.
std::vector<summary::SketchFamily> sketches_for(const Measure& measure);

// For a measure of values that are constant in each of a view's groups. {0} stands for the value, and {n} for the
// group's count of rows.
std::optional<std::string> finish_over_keys(const Measure& measure);

// count(*), which every view holds.
tables::StateColumn row_count();

}  // namespace precis::sql
