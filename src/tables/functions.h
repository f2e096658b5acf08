#pragma once

namespace duckdb {
class ExtensionLoader;
}

namespace precis::tables {

// precis_table(name), and precis_files(handle) and precis_rows(handle), which `Connection::scan` writes.
void register_scans(duckdb::ExtensionLoader& loader);

// Mergeable forms of DuckDB's own statistical aggregates, with its arithmetic and its errors:
//
//   precis_partial('var_pop', x) -> state    precis_merge('var_pop', state) -> state    precis_final('stddev', state)
//   precis_average(sum, count, narrow), which divides as avg does for integers and decimals
void register_native_aggregates(duckdb::ExtensionLoader& loader);

// The sketches, for a family F such as hll:
//
//   precis_sketch_F(input, width, rows) -> state    precis_merge_F(state) -> state    precis_read_F(state, rank)
//
// That for the heaviest keys also takes a weight, and its read-out takes the number of places.
void register_sketch_aggregates(duckdb::ExtensionLoader& loader);

}  // namespace precis::tables
