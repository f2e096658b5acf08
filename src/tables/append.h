#pragma once

#include "tables/input.h"
#include "tables/store.h"

namespace precis::tables {

// Each append is all or nothing, and durable on return. It creates the table if that is new, and returns the rows
// added.
std::uint64_t append_files(Store& store, const std::string& table, const std::vector<InputFile>& files, const Job& job);

// The query yields exactly these columns, which an existing table must have.
std::uint64_t append_query(Store& store, const std::string& table, const std::vector<Column>& columns,
                           Connection& source, const std::string& query, const Job& job);

void drop_table(Store& store, const std::string& table);

}  // namespace precis::tables
