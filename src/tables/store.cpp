#include "tables/store.h"

namespace precis::tables {
namespace {

constexpr std::uint64_t kUsualMemory = 1 << 30;

}  // namespace

Store::Store(const Path& folder, std::optional<std::uint64_t> memory_limit, Creation creation)
    : catalog_(folder, creation),
      engine_({catalog_.scratch_folder() / random_id(), memory_limit}),
      hot_state_(*this, memory_limit.value_or(4 * kUsualMemory) / 2),
      batch_bytes_(std::min(memory_limit.value_or(kUsualMemory), kUsualMemory) / 8) {}

FileScan Store::files_of(const TablePtr& table) const {
  return {table->schema.columns, table->schema.partitions,
          [this, table] { return files_of(table, table->segments).paths(); }, table->rows};
}

FileScan Store::files_of(const TablePtr& table, Segments segments) const {
  FileScan scan{table->schema.columns, table->schema.partitions};
  for (const SegmentPtr& segment : segments) scan.rows += segment->rows;
  scan.paths = [this, table, segments = std::move(segments)] {
    std::vector<std::string> paths;
    for (const SegmentPtr& segment : segments) paths.push_back(catalog_.path_of(*table, *segment));
    return paths;
  };
  return scan;
}

void Store::sweep() {
  if (has_garbage.exchange(false) && !catalog_.collect_garbage()) has_garbage = true;
}

}  // namespace precis::tables
