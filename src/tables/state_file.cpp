#include "tables/state_file.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <spdlog/spdlog.h>
#include <xxhash.h>

#include <ranges>
#include <set>
#include <unordered_map>

#include "tables/sql_text.h"
#include "tables/state.h"
#include "tables/store.h"

namespace precis::tables {
namespace {

// DuckDB would write a HUGEINT as a DOUBLE.
std::string stored_type(const Column& column) { return survives_parquet(column.type) ? column.type : "VARCHAR"; }

std::uint64_t checksum_of(const Path& path) {
  constexpr std::uint64_t kPiece = 1 << 20;
  const File file(path, O_RDONLY);
  const auto size = static_cast<std::uint64_t>(file.status().st_size);
  std::uint64_t checksum = size;
  for (std::uint64_t offset = 0; offset < size; offset += kPiece) {
    const std::string piece = file.read(offset, std::min(kPiece, size - offset));
    checksum = XXH3_64bits_withSeed(piece.data(), piece.size(), checksum);
  }
  return checksum;
}

std::string stored_states(Connection& connection, const View& view, std::vector<std::string> paths,
                          std::uint64_t rows) {
  FileScan scan{.columns = {}, .paths = [paths = std::move(paths)] { return paths; }, .rows = rows};
  std::vector<std::string> restored;
  for (const Column& column : state_columns(view)) {
    scan.columns.push_back({column.name, stored_type(column)});
    restored.push_back((survives_parquet(column.type) ? "" : cast(column.name, column.type) + " AS ") + column.name);
  }
  return fmt::format("(SELECT {} FROM {})", join(restored), connection.scan(std::move(scan)));
}

// A shared file is the state of a view with one more key, the last: each row's segment.
View keyed_by_segment(View view, const std::string& place) {
  view.keys.push_back({cast(place, "INTEGER"), "INTEGER"});
  return view;
}

// Leaves the times unset.
StateFile write_file(const Path& path, Connection& connection, const View& view, const std::string& segment_ids,
                     const std::string& query) {
  StateFile state{path.filename()};
  std::vector<std::string> stored;
  for (const Column& column : state_columns(view)) {
    stored.push_back(cast(column.name, stored_type(column)) + " AS " + column.name);
  }
  std::vector<std::string> order;
  for (std::size_t key = 0; key < view.keys.size(); ++key) {
    order.insert(key == view.time_key ? order.begin() : order.end(), key_name(key));
  }
  const std::string stamps = fmt::format("precis_state_version: '{}', precis_view: '{}', precis_segment: '{}'",
                                         kStateVersion, view.fingerprint, segment_ids);
  state.rows = std::stoull(connection.texts(
      fmt::format("COPY (SELECT {} FROM ({}){}) TO {} (FORMAT parquet, ROW_GROUP_SIZE {}, KV_METADATA {{{}}})",
                  join(stored), query, order.empty() ? "" : " ORDER BY " + join(order), quoted_text(path.string()),
                  view.has_sketch() ? 8'192 : 122'880, stamps))[0][0]);
  sync_to_disk(path);
  state.bytes = std::filesystem::file_size(path);
  state.checksum = checksum_of(path);
  return state;
}

// Two aggregates over state, for `times_between`.
std::string time_ends(const View& view) {
  if (!view.time_key) return "NULL, NULL";
  const std::string time = key_name(*view.time_key);
  return micros_of("min(" + time + ")") + ", " + micros_of("max(" + time + ")");
}

Interval times_between(const std::string& least, const std::string& greatest) {
  return least.empty() ? Interval() : Interval{std::stoll(least), std::stoll(greatest)};
}

// What a read takes from one file.
struct Taken {
  const StateFile* state = nullptr;
  std::vector<std::uint64_t> places;
  std::uint64_t rows = 0;

  bool is_whole() const { return !state->share || places.size() == state->share->segments; }
};

[[noreturn]] void strike_damaged(Store& store, const Table& table, const View& view,
                                 const std::set<std::string_view>& damaged) {
  Edit edit{table.name};
  for (const SegmentPtr& segment : table.segments) {
    const StateFile* const state = segment->state_for(view);
    if (state && damaged.contains(state->name)) edit.states.push_back({segment->id, view.fingerprint, std::nullopt});
  }
  commit_states(store, edit);
  store.lost_state = store.has_garbage = true;
  fail(ErrorCode::Corrupt, fmt::format("a state file of view {} is damaged", view.name));
}

}  // namespace

StateFile write_state(const Path& folder, Connection& connection, const View& view, const Segment& segment,
                      const std::string& query) {
  ScratchFile file(folder / (random_id() + ".parquet"));
  StateFile state = write_file(file.path(), connection, view, segment.id, query);
  if (view.time_key) {
    const std::vector<std::string> ends = connection.texts(fmt::format(
        "SELECT {} FROM {}", time_ends(view), stored_states(connection, view, {file.path()}, state.rows)))[0];
    state.times = times_between(ends[0], ends[1]);
  }
  file.keep();
  return state;
}

std::vector<StateFile> write_shared_state(const Path& folder, Connection& connection, const View& view,
                                          const Segments& segments, const std::string& rows, const std::string& place) {
  const View keyed = keyed_by_segment(view, place);
  const auto ids = segments | std::views::transform(&Segment::id) | std::ranges::to<std::vector>();
  ScratchFile file(folder / (random_id() + ".parquet"));
  const StateFile whole = write_file(file.path(), connection, keyed, join(ids, " "), state_of_rows(keyed, rows));

  std::vector<StateFile> states;
  for (std::size_t index = 0; index < segments.size(); ++index) {
    states.push_back({.name = whole.name, .checksum = whole.checksum, .share = Share{index, segments.size()}});
  }
  for (const std::vector<std::string>& found :
       connection.texts(fmt::format("SELECT {}, count(*), {} FROM {} GROUP BY 1", key_name(view.keys.size()),
                                    time_ends(view), stored_states(connection, keyed, {file.path()}, whole.rows)))) {
    StateFile& state = states.at(std::stoull(found[0]));
    state.rows = std::stoull(found[1]);
    state.bytes = whole.bytes * state.rows / whole.rows;
    state.times = times_between(found[2], found[3]);
  }
  file.keep();
  return states;
}

bool is_intact(const Path& folder, const StateFile& state) {
  return attempt([&] { return checksum_of(folder / state.name); }) == state.checksum;
}

void commit_states(Store& store, const Edit& edit) {
  store.catalog().commit(
      [&](const Snapshot& now) { return now.find(edit.table) ? std::optional(edit) : std::nullopt; });
}

std::string read_states(Store& store, Connection& connection, const Table& table, const View& view,
                        const Segments& segments) {
  std::vector<Taken> files;
  std::unordered_map<std::string_view, std::size_t> by_name;
  for (const SegmentPtr& segment : segments) {
    const StateFile& state = *segment->state_for(view);
    const auto [entry, is_new] = by_name.try_emplace(state.name, files.size());
    Taken& taken = is_new ? files.emplace_back(&state) : files[entry->second];
    if (state.share) taken.places.push_back(state.share->place);
    taken.rows += state.rows;
  }

  const Path folder = store.catalog().state_folder();
  std::set<std::string_view> damaged;
  std::vector<std::string> whole_files;
  std::uint64_t whole_rows = 0;
  std::vector<std::string> pieces;
  for (const Taken& taken : files) {
    const Path path = folder / taken.state->name;
    if (!is_intact(folder, *taken.state)) {
      spdlog::warn("{} is damaged or missing, and will be built again", path.string());
      damaged.insert(taken.state->name);
    } else if (taken.is_whole()) {
      whole_files.push_back(path);
      whole_rows += taken.rows;
    } else {
      pieces.push_back(fmt::format("SELECT * EXCLUDE ({0}) FROM {1} WHERE {0} IN ({2})", key_name(view.keys.size()),
                                   stored_states(connection, keyed_by_segment(view, ""), {path}, taken.rows),
                                   fmt::join(taken.places, ", ")));
    }
  }
  if (!damaged.empty()) strike_damaged(store, table, view, damaged);
  const std::string whole = stored_states(connection, view, std::move(whole_files), whole_rows);
  return pieces.empty() ? whole : fmt::format("(FROM {} UNION ALL {})", whole, join(pieces, " UNION ALL "));
}

}  // namespace precis::tables
