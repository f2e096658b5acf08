#pragma once

#include <functional>

#include "tables/partial.h"

namespace precis::tables {

// Whether to build this state now. The default is all that is missing.
using Wanted = std::function<bool(const View&, const Segment&)>;

// Builds the state that the table's segments lack.
Backfill backfill(Store& store, const std::string& table, const Job& job, const Wanted& wanted = nullptr);

// Replaces the table's views by what `change` makes of them.
void change_views(Store& store, const std::string& table,
                  absl::FunctionRef<void(const Snapshot&, std::vector<View>&)> change);

// Lets go of the state that has passed out of its view's reach.
void expire_state(Store& store, const TablePtr& table);

// Strikes from the catalog each state file of the view that is not as it was written.
void verify_state(Store& store, const TablePtr& table, const View& view);

struct Compaction {
  std::size_t segments_before = 0;
  std::size_t segments_after = 0;
};

// Joins neighbouring small segments, and folds their state files.
Compaction compact(Store& store, const std::string& table, const Job& job);

// The same, only where very many small segments have gathered. Each time that a row is written again, its segment grows
// at least fourfold.
void compact_if_due(Store& store, const std::string& table, const Job& job);

}  // namespace precis::tables
