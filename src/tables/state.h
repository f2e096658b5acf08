#pragma once

#include <string>
#include <vector>

#include "tables/catalog.h"
#include "tables/engine.h"

// A view's state has the columns k0, k1, ... for its keys, and s0, s1, ... for its state columns.
namespace precis::tables {

class Store;

std::string key_name(std::size_t index);
std::string state_name(std::size_t index);
std::vector<Column> state_columns(const View& view);

// An expression for a time key in microseconds.
std::string micros_of(const std::string& time);

// The aggregate that merges one column of the state.
std::string merged(const View& view, std::size_t index);

// Queries that yield state: from a table expression of raw rows, and from one of other state.
std::string state_of_rows(const View& view, const std::string& rows);
std::string state_of_states(const View& view, const std::string& states);

// Fills in the types of the state columns, and the fingerprint.
void complete(View& view, Connection& connection);

// Writes what the query yields as the segment's state, durably but for the folder's entry.
StateFile write_state(const Path& folder, Connection& connection, const View& view, const Segment& segment,
                      const std::string& query);

// Whether the file is there, and as it was written.
bool is_intact(const Path& folder, const StateFile& state);

// For an edit of nothing but state, which must not bring back a table that has been dropped.
void commit_states(Store& store, const Edit& edit);

// A table expression over the state files of these segments, which must have one. If any is missing or differs from
// what was written, it is struck from the catalog, and the call fails.
std::string read_states(Store& store, Connection& connection, const Table& table, const View& view,
                        const Segments& segments);

}  // namespace precis::tables
