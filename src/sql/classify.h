#pragma once

#include "sql/executor.h"

namespace duckdb {
class CatalogEntry;
class SQLStatement;
}  // namespace duckdb

namespace precis::sql {

// Fails on a statement that this trust does not allow, and on one that precis would never run.
Parsed classify(duckdb::SQLStatement& statement, Trust trust);

// For all that a remote query names, through any view or macro, before that is bound. Binding alone would read a file.
void check_remote_use(duckdb::CatalogEntry& entry);

}  // namespace precis::sql
