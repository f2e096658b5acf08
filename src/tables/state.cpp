#include "tables/state.h"

#include <fmt/format.h>

#include "tables/sql_text.h"

namespace precis::tables {

// A query may use a time key's values to prune, so its infinities must stay beyond every bound.
std::string micros_of(const std::string& time) {
  return fmt::format(
      "CASE WHEN isfinite({0}) THEN epoch_us({0}) WHEN {0} > 'epoch' THEN {1} WHEN {0} < 'epoch' THEN -{1} END", time,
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

}  // namespace precis::tables
