#pragma once

#include <string>
#include <vector>

#include "tables/engine.h"

// A view's state has the columns k0, k1, ... for its keys, and s0, s1, ... for its state columns.
namespace precis::tables {

inline constexpr int kStateVersion = 1;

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

}  // namespace precis::tables
