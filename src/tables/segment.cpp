#include "tables/segment.h"

#include <absl/strings/ascii.h>
#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "tables/sql_text.h"
#include "tables/state.h"
#include "tables/state_file.h"

namespace precis::tables {
namespace {

// Helps people find a table's files. Nothing reads it back.
std::string file_prefix(std::string_view table) {
  std::string prefix(table.substr(0, 40));
  std::ranges::replace_if(prefix, [](unsigned char letter) { return !absl::ascii_isalnum(letter); }, '_');
  return prefix;
}

}  // namespace

void read_footers(Connection& connection, const std::vector<Column>& columns, const std::vector<Path>& paths,
                  std::span<Segment> segments) {
  std::vector<std::string> quoted;
  std::unordered_map<std::string, Segment*> by_path;
  for (std::size_t index = 0; index < paths.size(); ++index) {
    quoted.push_back(quoted_path(paths[index]));
    by_path[paths[index]] = &segments[index];
  }
  const auto number = [](std::string_view statistic) {
    return fmt::format("coalesce(TRY_CAST({0} AS DOUBLE), epoch_us(TRY_CAST({0} AS TIMESTAMP)))", statistic);
  };
  const std::string query = fmt::format(
      "SELECT file_name, any_value(path_in_schema), sum(row_group_num_rows), min(least), max(greatest), "
      "avg(greatest - least), bool_and(coalesce(abs(least) < 1e300 AND abs(greatest) < 1e300, false)) "
      "FROM (SELECT *, {} AS least, {} AS greatest FROM parquet_metadata([{}])) GROUP BY file_name, column_id",
      number("stats_min_value"), number("stats_max_value"), join(quoted));
  const auto number_in = [](const std::string& text) { return std::strtod(text.c_str(), nullptr); };
  for (const std::vector<std::string>& row : connection.texts(query)) {
    Segment& segment = *by_path.at(row[0]);
    segment.rows = std::stoull(row[2]);
    const auto column = std::ranges::find(columns, row[1], &Column::name);
    if (row[6] == "true" && column != columns.end() && (is_number(column->type) || is_time(column->type))) {
      segment.extents[column->name] = {number_in(row[3]), number_in(row[4]), number_in(row[5])};
    }
  }
}

Segment write_segment(Store& store, Connection& connection, const Table& table, const std::string& id,
                      const std::string& rows) {
  Segment segment{id, fmt::format("{}-{}.parquet", file_prefix(table.name), id)};
  ScratchFile file(store.catalog().segment_folder() / segment.name);
  // Version 2 stores times as differences, which halves the cost of reading a window's edge.
  connection.run(fmt::format("COPY (FROM {}) TO {} (FORMAT parquet, PARQUET_VERSION V2)", rows,
                             quoted_text(file.path().string())));
  sync_to_disk(file.path());
  segment.bytes = std::filesystem::file_size(file.path());
  read_footers(connection, table.schema.columns, {file.path()}, {&segment, 1});
  file.keep();
  return segment;
}

StateFile build_state(const Path& folder, Connection& connection, const View& view, const Segment& segment,
                      const std::string& rows) {
  connection.set_zone(view.zone);
  return write_state(folder, connection, view, segment, state_of_rows(view, rows));
}

void sync_new_files(const Catalog& catalog) {
  sync_to_disk(catalog.segment_folder());
  sync_to_disk(catalog.state_folder());
}

}  // namespace precis::tables
