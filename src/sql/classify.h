#pragma once

#include "sql/executor.h"

namespace duckdb {
class SQLStatement;
}

namespace precis::sql {

// Fails on a statement that this trust does not allow, and on one that precis would never run.
Parsed classify(duckdb::SQLStatement& statement, Trust trust);

}  // namespace precis::sql
