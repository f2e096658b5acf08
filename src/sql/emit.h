#pragma once

#include "sql/printer.h"
#include "tables/engine.h"

namespace duckdb {
class QueryResult;
}

namespace precis::sql {

// Gives the output the result's columns and its rows as text, and does not end it. `ready` is called once the first
// rows are there, and before any is written.
void emit(duckdb::ClientContext& context, duckdb::QueryResult& result, Output& output, absl::FunctionRef<void()> ready);

}  // namespace precis::sql
