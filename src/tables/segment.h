#pragma once

#include <span>

#include "tables/store.h"

namespace precis::tables {

// Fills in each segment's rows and extents from the footer of the file at the same place in `paths`.
void read_footers(Connection& connection, const std::vector<Column>& columns, const std::vector<Path>& paths,
                  std::span<Segment> segments);

// Writes a table expression's rows as a new segment, with no state yet. `id` is a `random_id`.
Segment write_segment(Store& store, Connection& connection, const Table& table, const std::string& id,
                      const std::string& rows);

// The view's state for a table expression that holds the segment's rows. `connection` takes on the view's time zone.
StateFile build_state(const Path& folder, Connection& connection, const View& view, const Segment& segment,
                      const std::string& rows);

// Makes the names of new segments and state files durable, as they must be before a commit names them.
void sync_new_files(const Catalog& catalog);

}  // namespace precis::tables
