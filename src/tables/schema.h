#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/interval.h"
#include "summary/sketch.h"

// What the catalog records. Types and expressions are DuckDB's, as SQL text.
namespace precis::tables {

// Times of tables are microseconds since the epoch, and DuckDB's infinities are the two ends.
inline constexpr Interval kEver{std::numeric_limits<std::int64_t>::min(), std::numeric_limits<std::int64_t>::max()};
inline constexpr std::int64_t kMicrosPerDay = 86'400'000'000;

struct Column {
  std::string name;
  std::string type;

  bool operator==(const Column&) const = default;
};

// Boundaries in time, at `origin` and every `width` from it. Both count microseconds, or months since the year 0.
struct Grid {
  std::int64_t width = 1;
  std::int64_t origin = 0;
  bool in_months = false;
};

// A time column, rounded down to a grid.
struct Bucket {
  Column column;
  Grid grid;
  std::string zone;  // Whose wall clock the grid is on. Empty for UTC, and for times that have no zone.
};

struct Key {
  std::string sql;
  std::string type;
  std::optional<Bucket> bucket{};
};

struct SketchShape {
  summary::SketchFamily family;
  std::uint32_t width;
  std::uint32_t rows;
};

// One mergeable column of a view's state.
struct StateColumn {
  std::string partial;  // The aggregate over raw rows.
  std::string merge;    // The aggregate over states, up to its last arguments: "sum(".
  std::string type{};
  std::optional<std::uint64_t> ranked_by{};  // For arg_min and arg_max: the column that decides.
  std::optional<SketchShape> sketch{};
};

// State for each group of `keys`, over the rows that pass all `filters`. A definition with exact distinct counts makes
// two of one name, and the second has the counted values among its keys.
struct View {
  std::string name;
  std::string definition{};
  bool planned = false;  // The planner made it, and may drop it.
  std::string zone{};    // The time zone that its expressions depend on, if any.
  std::vector<Column> inputs{};
  std::vector<std::string> filters{};
  std::vector<Key> keys{};
  std::vector<StateColumn> states{};
  std::optional<std::uint64_t> time_key{};  // The finest bucket, by which the state is sorted and pruned.
  std::int64_t reach = 0;                   // A segment that ended this long ago needs no state. Zero: all do.
  std::string fingerprint{};                // Of all that decides the state's contents.

  bool has_sketch() const;
};

// A segment's part of a state file that several have in common.
struct Share {
  std::uint64_t place = 0;
  std::uint64_t segments = 0;
};

// The state of one segment for one view.
struct StateFile {
  std::string name;
  std::uint64_t checksum = 0;
  std::uint64_t bytes = 0;
  std::uint64_t rows = 0;
  Interval times{};  // Of the view's time key.
  std::optional<Share> share{};
};

// A numeric or time column's statistics, from the file's footer.
struct Extent {
  double least = 0;
  double greatest = 0;
  double row_group_span = 0;  // On average. It is small where the rows are in order.
};

// An immutable Parquet file.
struct Segment {
  std::string id;    // Random if precis wrote it, and otherwise a fingerprint that any change to the file alters.
  std::string name;  // Below the table's folder.
  std::uint64_t rows = 0;
  std::uint64_t bytes = 0;
  std::map<std::string, Extent> extents{};
  std::map<std::string, StateFile> states{};  // By the view's fingerprint.

  const StateFile* state_for(const View& view) const {
    const auto found = states.find(view.fingerprint);
    return found == states.end() ? nullptr : &found->second;
  }
};
using SegmentPtr = std::shared_ptr<const Segment>;
using Segments = std::vector<SegmentPtr>;

struct Schema {
  std::vector<Column> columns;
  std::string attached_folder{};          // Empty if precis writes the segments.
  std::vector<std::string> partitions{};  // The columns that come from folder names, such as day=2024-05-01.

  bool attached() const { return !attached_folder.empty(); }
  bool operator==(const Schema&) const = default;
};

// One version of a table. Any change makes a new one.
struct Table {
  std::string name;
  Schema schema{};
  std::vector<View> views{};
  Segments segments{};
  std::uint64_t rows = 0;

  // An attached folder's columns may change under a view.
  bool fits(const View& view) const;
  // False only if the segment's statistics rule it out.
  bool may_have(const Segment& segment, const std::string& time_column, Interval times) const;
  bool needs_state(const View& view, const Segment& segment) const;
};
using TablePtr = std::shared_ptr<const Table>;

struct Snapshot {
  std::map<std::string, TablePtr, std::less<>> tables;  // By their names in lower case.

  TablePtr find(std::string_view name) const;
  // Fails if there is none.
  TablePtr table(std::string_view name) const;
  TablePtr table_with_view(std::string_view view_name) const;
};
using SnapshotPtr = std::shared_ptr<const Snapshot>;

// Names of tables, views and columns compare without regard to case, as in DuckDB.
bool same_name(std::string_view one, std::string_view other);
// Fails unless a table or view may have this name.
void check_name(std::string_view name);

std::string fingerprint_of(std::string_view text);
std::string random_id();

}  // namespace precis::tables
