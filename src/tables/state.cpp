#include "tables/state.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <spdlog/spdlog.h>
#include <xxhash.h>

#include "tables/sql_text.h"
#include "tables/store.h"

namespace precis::tables {
namespace {

constexpr int kStateVersion = 1;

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

}  // namespace

// A query may use a time key's values to prune, so its infinities must stay beyond every bound.
std::string micros_of(const std::string& time) {
  return fmt::format("CASE WHEN isfinite({0}) THEN epoch_us({0}) WHEN {0} > 'epoch' THEN {1} ELSE -{1} END", time,
                     kEver.to);
}

std::string key_name(std::size_t index) { return fmt::format("k{}", index); }
std::string state_name(std::size_t index) { return fmt::format("s{}", index); }

std::vector<Column> state_columns(const View& view) {
  std::vector<Column> columns;
  for (std::size_t key = 0; key < view.keys.size(); ++key) columns.push_back({key_name(key), view.keys[key].type});
  for (std::size_t state = 0; state < view.states.size(); ++state) {
    columns.push_back({state_name(state), view.states[state].type});
  }
  return columns;
}

std::string merged(const View& view, std::size_t index) {
  const StateColumn& column = view.states[index];
  return column.merge + state_name(index) + (column.ranked_by ? ", " + state_name(*column.ranked_by) : "") + ")";
}

std::string state_of_rows(const View& view, const std::string& rows) {
  std::vector<std::string> selected;
  std::vector<std::string> names;
  for (const Key& key : view.keys) selected.push_back(key.sql);
  for (const StateColumn& state : view.states) selected.push_back(state.partial);
  for (const Column& column : state_columns(view)) names.push_back(column.name);
  // With no keys, no rows must make no group.
  return fmt::format("FROM (SELECT {} FROM {}{}{} HAVING count(*) > 0) AS state({})", join(selected), rows,
                     where(view.filters), group_by_first(view.keys.size()), join(names));
}

std::string state_of_states(const View& view, const std::string& states) {
  std::vector<std::string> selected;
  for (std::size_t key = 0; key < view.keys.size(); ++key) selected.push_back(key_name(key));
  for (std::size_t state = 0; state < view.states.size(); ++state) {
    selected.push_back(cast(merged(view, state), view.states[state].type) + " AS " + state_name(state));
  }
  return fmt::format("SELECT {} FROM {}{} HAVING count(*) > 0", join(selected), states,
                     group_by_first(view.keys.size()));
}

void complete(View& view, Connection& connection) {
  FileScan no_rows{view.inputs};
  if (view.inputs.empty()) no_rows.columns.emplace_back("none", "BOOLEAN");
  const std::vector<Column> columns = connection.describe(state_of_rows(view, connection.scan(std::move(no_rows))));
  // Hashes and the statistical states are DuckDB's own, and may change with it.
  std::string identity = fmt::format("{} {} {}", kStateVersion, Engine::version(), state_of_rows(view, ""));
  for (const Column& input : view.inputs) identity += quoted_name(input.name) + input.type;
  for (std::size_t state = 0; state < view.states.size(); ++state) {
    view.states[state].type = columns.at(view.keys.size() + state).type;
  }
  view.fingerprint = fingerprint_of(identity);
}

StateFile write_state(const Path& folder, Connection& connection, const View& view, const Segment& segment,
                      const std::string& query) {
  StateFile state{random_id() + ".parquet"};
  ScratchFile file(folder / state.name);
  std::vector<std::string> stored;
  for (const Column& column : state_columns(view)) {
    stored.push_back(cast(column.name, stored_type(column)) + " AS " + column.name);
  }
  std::vector<std::string> order;
  for (std::size_t key = 0; key < view.keys.size(); ++key) {
    order.insert(key == view.time_key ? order.begin() : order.end(), key_name(key));
  }
  state.rows = std::stoull(connection.texts(fmt::format(
      "COPY (SELECT {} FROM ({}){}) TO {} (FORMAT parquet, ROW_GROUP_SIZE {}, KV_METADATA {{precis_state_version: "
      "'{}', "
      "precis_view: '{}', precis_segment: '{}'}})",
      join(stored), query, order.empty() ? "" : " ORDER BY " + join(order), quoted_text(file.path().string()),
      view.has_sketch() ? 8'192 : 122'880, kStateVersion, view.fingerprint, segment.id))[0][0]);
  sync_to_disk(file.path());
  state.bytes = std::filesystem::file_size(file.path());
  state.checksum = checksum_of(file.path());
  if (view.time_key) {
    const std::vector<std::string> ends = connection.texts(
        fmt::format("SELECT {0}, {1}, least IS NULL FROM (SELECT min({2}) AS least, max({2}) AS greatest FROM {3})",
                    micros_of("least"), micros_of("greatest"), key_name(*view.time_key),
                    stored_states(connection, view, {file.path()}, state.rows)))[0];
    if (ends[2] == "false") state.times = {std::stoll(ends[0]), std::stoll(ends[1])};
  }
  file.keep();
  return state;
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
  std::vector<std::string> paths;
  std::uint64_t rows = 0;
  Edit damage{table.name};
  for (const SegmentPtr& segment : segments) {
    const StateFile& state = *segment->state_for(view);
    const Path path = store.catalog().state_folder() / state.name;
    if (!is_intact(store.catalog().state_folder(), state)) {
      spdlog::warn("{} is damaged or missing, and will be built again", path.string());
      damage.states.push_back({segment->id, view.fingerprint, std::nullopt});
    }
    paths.push_back(path);
    rows += state.rows;
  }
  if (damage.states.empty()) return stored_states(connection, view, std::move(paths), rows);

  commit_states(store, damage);
  store.lost_state = store.has_garbage = true;
  fail(ErrorCode::Corrupt, fmt::format("a state file of view {} is damaged", view.name));
}

}  // namespace precis::tables
