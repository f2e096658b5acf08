#pragma once

#include <string>
#include <vector>

#include "tables/catalog.h"
#include "tables/engine.h"

// Writes state as Parquet files, and reads back only what is as it was written.
namespace precis::tables {

class Store;

// Writes what the query yields as the segment's state, durably but for the folder's entry.
StateFile write_state(const Path& folder, Connection& connection, const View& view, const Segment& segment,
                      const std::string& query);

// The same for several segments in one file, from a table expression of all their rows. `place` is an expression for a
// row's segment, from 0.
std::vector<StateFile> write_shared_state(const Path& folder, Connection& connection, const View& view,
                                          const Segments& segments, const std::string& rows, const std::string& place);

// Whether the file is there, and as it was written.
bool is_intact(const Path& folder, const StateFile& state);

// For an edit of nothing but state, which must not bring back a table that has been dropped.
void commit_states(Store& store, const Edit& edit);

// A table expression over the state of these segments, which must have some. If a file is missing or differs from what
// was written, it is struck from the catalog, and the call fails.
std::string read_states(Store& store, Connection& connection, const Table& table, const View& view,
                        const Segments& segments);

}  // namespace precis::tables
