#pragma once

#include <algorithm>

#include "planner/costs.h"

// What work on tables costs, in nanoseconds. The planner uses it to choose views, and each query to choose its route.
namespace precis::planner {

// Opening a Parquet file is about half of a statement over one.
inline double file_cost(const OperationCosts& costs) { return costs.table_statement / 2; }

// Finding the group of one row.
inline double grouping_cost(double keys, const OperationCosts& costs) { return costs.table_key * keys; }

inline double update_cost(const Form& form, const OperationCosts& costs) {
  return form.sketch ? costs.table_sketched_row * form.sketch->shape.rows : costs.table_key / 2;
}

// An exact distinct count stores each value with all the keys of its group. It is calibrated with one key.
inline double distinct_cost(double keys, const OperationCosts& costs) {
  return costs.table_distinct_row * (std::max(keys, 1.0) + 1) / 2;
}

// Merging one stored state that has seen this many values.
inline double stored_merge_cost(const Form& form, double values, const OperationCosts& costs) {
  if (!form.sketch) return costs.merge;
  // Half of that cost is decoding, and an Hll merges as it is stored.
  const double share = form.sketch->family == summary::SketchFamily::Hll ? 0.5 : 1;
  return (share * costs.table_state) + merge_cost(form, values, costs);
}

}  // namespace precis::planner
