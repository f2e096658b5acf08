#pragma once

#include "planner/deployment.h"

namespace precis::sql {

// Measures the operation costs of tables, on a generated Parquet file.
void calibrate_tables(planner::OperationCosts& costs);

}  // namespace precis::sql
