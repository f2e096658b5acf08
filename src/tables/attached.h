#pragma once

#include "tables/store.h"

// Folders of Parquet files that someone else writes.
namespace precis::tables {

// Attaching the same folder again only catches up with it.
TablePtr attach(Store& store, const std::string& table, const Path& folder, const Job& job);

// The table as its folder is now. Whatever has changed is committed first, and then has no state. An owned table comes
// back as it is. Fails if a file is not Parquet, or only half written.
TablePtr follow_folder(Store& store, TablePtr table, const Cancellation& cancellation);

// Whether the segment's file is still the one that the catalog describes.
bool is_unchanged(const Table& table, const Segment& segment);

// Waits until any further write would alter the file's fingerprint, which one within the same clock tick need not.
void let_settle(const Table& table, const Segment& segment);

}  // namespace precis::tables
