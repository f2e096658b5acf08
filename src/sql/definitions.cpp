#include "sql/definitions.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "sql/view_definition.h"
#include "tables/append.h"
#include "tables/attached.h"
#include "tables/sql_text.h"
#include "tables/upkeep.h"

namespace precis::sql {
namespace {

using tables::quoted_name;
using tables::TablePtr;
using tables::View;

[[noreturn]] void reject(const std::string& reason) { fail(ErrorCode::InvalidArgument, reason); }

auto named(const std::string& name) {
  return [name](const View& view) { return tables::same_name(view.name, name); };
}

tables::Backfill backfill_view(tables::Store& store, const std::string& table, const std::string& name,
                               const tables::Job& job) {
  return tables::backfill(store, table, job,
                          [&](const View& view, const tables::Segment&) { return named(name)(view); });
}

// How far the backfill of a view has come.
struct Filling {
  std::size_t built = 0;
  std::size_t missing = 0;
};

Filling filling_of(const tables::Table& table, absl::FunctionRef<bool(const View&)> is_part) {
  Filling filling;
  for (const View& view : table.views | std::views::filter(is_part)) {
    for (const tables::SegmentPtr& segment : table.segments) {
      if (segment->state_for(view)) {
        ++filling.built;
      } else if (table.needs_state(view, *segment)) {
        ++filling.missing;
      }
    }
  }
  return filling;
}

// After USE, or behind a temporary table of its name, a bare name is not that of one of precis's tables.
bool concerns_own_table(const Parsed& statement, tables::Connection& connection) {
  if (statement.kind == Parsed::Kind::Other || statement.kind == Parsed::Kind::Setting) return false;
  if (statement.names_database) return true;
  const std::vector<std::string> found =
      connection.texts(fmt::format("SELECT current_database() = 'memory' AND current_schema() = 'main', lower({}) IN ("
                                   "SELECT lower(table_name) FROM duckdb_tables() WHERE temporary UNION ALL "
                                   "SELECT lower(view_name) FROM duckdb_views() WHERE temporary AND NOT internal)",
                                   tables::quoted_text(statement.name)))[0];
  return found[0] == "true" && (found[1] == "false" || statement.kind == Parsed::Kind::CreateTable);
}

const Column& column_named(const tables::Table& table, const std::string& name) {
  const auto found = std::ranges::find_if(table.schema.columns,
                                          [&](const Column& column) { return tables::same_name(column.name, name); });
  if (found == table.schema.columns.end())
    reject(fmt::format("table {} has no column {}", table.name, quoted_name(name)));
  return *found;
}

// Each value is cast by itself, and not first to a type that it has in common with the others of its column.
std::string typed_values(const Parsed& statement, const tables::Table& table) {
  const std::vector<Column>& targets = statement.columns.empty() ? table.schema.columns : statement.columns;
  std::vector<std::string> rows;
  for (std::vector<std::string> row : statement.values) {
    for (auto [value, target] : std::views::zip(row, targets))
      value = tables::cast(value, column_named(table, target.name).type);
    rows.push_back('(' + tables::join(row) + ')');
  }
  return "FROM (VALUES " + tables::join(rows) + ")";
}

}  // namespace

void Definitions::run(const OwnStatement& statement, const std::optional<summary::AccuracyTarget>& accuracy,
                      Output& output) {
  using Verb = OwnStatement::Verb;
  switch (statement.verb) {
    case Verb::CreateView:
      return output.report(create_view(statement, accuracy.value_or(summary::AccuracyTarget::exact())));
    case Verb::RefreshView: return output.report(refresh_view(statement.name));
    case Verb::DropView: return output.report(drop_view(statement));
    case Verb::ShowViews: return show_views(output);
    case Verb::Compact: {
      const tables::Compaction done = tables::compact(store_, statement.name, job_);
      return output.report(fmt::format("compacted {} from {} segments to {}", statement.name, done.segments_before,
                                       done.segments_after));
    }
  }
}

std::string Definitions::create_view(const OwnStatement& statement, const summary::AccuracyTarget& accuracy) {
  const std::string& name = statement.name;
  tables::check_name(name);
  // The statement that was interrupted takes up its work again.
  const auto is_same = [&](const View& view) { return named(name)(view) && view.definition == statement.query; };
  const TablePtr existing = store_.catalog().snapshot()->table_with_view(name);
  const bool resumes = existing && filling_of(*existing, is_same).missing > 0;
  if (statement.conditional && existing && !resumes) return fmt::format("view {} exists already", name);
  Aggregation aggregation;
  Result<std::vector<View>> made = attempt([&] {
    aggregation = executor_.inspect_view(statement.query);
    return define_views(name, aggregation, sketches_meeting(accuracy, aggregation), connection_);
  });
  if (!made && made.error().code != ErrorCode::Unsupported) throw Failure(made.error());
  if (!made) reject(fmt::format("view {} cannot be kept up to date: {}", name, made.error().message));
  for (View& view : *made) view.definition = statement.query;

  // Beside any old one, which goes on serving until the new one is complete.
  std::vector<std::string> kept;
  const auto is_new = [&](const View& view) {
    return named(name)(view) && std::ranges::contains(*made, view.fingerprint, &View::fingerprint);
  };
  tables::change_views(store_, aggregation.table, [&](const tables::Snapshot& now, std::vector<View>& views) {
    const TablePtr owner = now.table_with_view(name);
    if (now.find(name)) reject(fmt::format("there is already a table {}", name));
    if (owner && !((statement.replace || resumes) && tables::same_name(owner->name, aggregation.table))) {
      reject(fmt::format("there is already a view {} of table {}", name, owner->name));
    }
    for (const View& view : views | std::views::filter(is_new)) kept.push_back(view.fingerprint);
    std::erase_if(views, is_new);
    views.append_range(*made);
  });
  const Result<tables::Backfill> filled = attempt([&] {
    return tables::backfill(store_, aggregation.table, job_,
                            [&](const View& view, const tables::Segment&) { return is_new(view); });
  });
  if (const TablePtr table = filled ? nullptr : store_.catalog().snapshot()->find(aggregation.table)) {
    if (const auto [built, missing] = filling_of(*table, is_new); built > 0 && missing > 0) {
      fail(filled.error().code,
           fmt::format("view {} covers {} of its {} segments, and the same statement resumes it: {}", name, built,
                       built + missing, filled.error().message));
    }
  }
  const std::optional<Error> failure = filled ? filled->first_failure : filled.error();
  tables::change_views(store_, aggregation.table, [&](const tables::Snapshot&, std::vector<View>& views) {
    std::erase_if(views, [&](const View& view) {
      return failure ? is_new(view) && !std::ranges::contains(kept, view.fingerprint)
                     : named(name)(view) && !is_new(view);
    });
  });
  if (failure) throw Failure(*failure);
  return fmt::format("created view {}, with new state for {} segments", name, filled->built.size());
}

std::string Definitions::refresh_view(const std::string& name) {
  TablePtr table = store_.catalog().snapshot()->table_with_view(name);
  if (!table) reject("there is no materialized view " + quoted_name(name));
  table = tables::follow_folder(store_, table, job_.cancellation);
  for (const View& view : table->views | std::views::filter(named(name))) {
    if (!table->fits(view)) {
      reject(fmt::format(
          "a column of view {} has changed its type; make it again with CREATE OR REPLACE MATERIALIZED VIEW {} AS {}",
          name, quoted_name(name), view.definition));
    }
    tables::verify_state(store_, table, view);
  }
  const tables::Backfill filled = backfill_view(store_, table->name, name, job_);
  if (filled.first_failure) throw Failure(*filled.first_failure);
  return fmt::format("refreshed view {}, with new state for {} segments", name, filled.built.size());
}

std::string Definitions::drop_view(const OwnStatement& statement) {
  const TablePtr table = store_.catalog().snapshot()->table_with_view(statement.name);
  if (!table && statement.conditional) return "there is no view " + statement.name;
  if (!table) reject("there is no materialized view " + quoted_name(statement.name));
  tables::change_views(store_, table->name, [&](const tables::Snapshot&, std::vector<View>& views) {
    std::erase_if(views, named(statement.name));
  });
  return "dropped view " + statement.name;
}

std::vector<Column> Definitions::columns_of(const OwnStatement& statement) {
  if (statement.verb != OwnStatement::Verb::ShowViews) return {};
  return {{"name", "VARCHAR"},       {"table", "VARCHAR"},      {"planned", "BOOLEAN"},
          {"covered", "BIGINT"},     {"segments", "BIGINT"},    {"state_rows", "BIGINT"},
          {"state_bytes", "BIGINT"}, {"definition", "VARCHAR"}, {"problem", "VARCHAR"}};
}

void Definitions::show_views(Output& output) {
  std::vector<std::array<std::optional<std::string>, 9>> rows;
  const tables::SnapshotPtr snapshot = store_.catalog().snapshot();
  for (const auto& [key, known] : snapshot->tables) {
    if (known->views.empty()) continue;
    const Result<TablePtr> followed = attempt([&] { return tables::follow_folder(store_, known, job_.cancellation); });
    job_.cancellation.check();
    const TablePtr table = followed.value_or(known);
    for (const View& view : table->views) {
      const tables::CoveragePtr coverage = store_.hot_state().coverage(table, view);
      std::optional<std::string> problem;
      if (!table->fits(view)) problem = "a column of it has changed its type";
      if (!followed) problem = followed.error().message;
      rows.push_back({view.name, table->name, view.planned ? "true" : "false", std::to_string(coverage->covered.size()),
                      std::to_string(table->segments.size()), std::to_string(coverage->state_rows),
                      std::to_string(coverage->state_bytes), view.definition, problem});
    }
  }
  output.begin(columns_of({OwnStatement::Verb::ShowViews}));
  for (const auto& row : rows) output.row(std::vector<Cell>(row.begin(), row.end()));
  output.end({});
}

bool Definitions::run(const Parsed& statement, Output& output) {
  if (!concerns_own_table(statement, connection_)) return false;
  const TablePtr table = store_.catalog().snapshot()->find(statement.name);
  if (statement.kind == Parsed::Kind::Refused && table)
    reject(fmt::format("table {}: {}", table->name, statement.reason));
  if (statement.kind != Parsed::Kind::CreateTable && store_.catalog().snapshot()->table_with_view(statement.name)) {
    reject(statement.name + " is a materialized view, which can only be replaced, refreshed or dropped as one");
  }
  if (statement.kind == Parsed::Kind::DropView && table) reject(table->name + " is a table; use DROP TABLE");
  if (statement.kind == Parsed::Kind::CreateTable) {
    if (table && !statement.conditional) reject("there is already a table " + quoted_name(table->name));
    output.report(table ? fmt::format("table {} exists already", table->name) : create_table(statement));
  } else if (statement.kind == Parsed::Kind::Insert && table) {
    output.report(insert(statement, *table));
  } else if (statement.kind == Parsed::Kind::DropTable && table) {
    tables::drop_table(store_, table->name);
    output.report("dropped table " + table->name);
  } else {
    return false;
  }
  return true;
}

std::string Definitions::create_table(const Parsed& statement) {
  std::vector<std::string> nulls;
  for (const Column& column : statement.columns)
    nulls.push_back(tables::cast("NULL", column.type) + " AS " + quoted_name(column.name));
  const std::string query = fmt::format(
      "FROM ({})", statement.query.empty() ? "SELECT " + tables::join(nulls) + " LIMIT 0" : statement.query);
  const std::uint64_t rows =
      tables::append_query(store_, statement.name, connection_.describe(query), connection_, query, job_);
  return fmt::format("created table {} with {} rows", statement.name, rows);
}

std::string Definitions::insert(const Parsed& statement, const tables::Table& table) {
  const std::vector<Column>& columns = table.schema.columns;
  const std::string rows =
      statement.values.empty() || statement.by_name ? statement.query : typed_values(statement, table);
  const std::vector<Column> given = connection_.describe(rows);
  const std::vector<Column>& targets = statement.by_name           ? given
                                       : statement.columns.empty() ? columns
                                                                   : statement.columns;
  if (given.size() != targets.size())
    reject(fmt::format("{} values were given for {} columns", given.size(), targets.size()));
  std::vector<std::string> selected(columns.size(), "NULL");
  for (const auto& [index, target] : std::views::enumerate(targets)) {
    std::string& source = selected[static_cast<std::size_t>(&column_named(table, target.name) - columns.data())];
    if (source != "NULL") reject(fmt::format("column {} is named twice", quoted_name(target.name)));
    source = fmt::format("#{}", index + 1);
  }
  for (auto [source, column] : std::views::zip(selected, columns)) source = tables::cast(source, column.type);
  const std::string query = fmt::format("SELECT {} FROM ({})", tables::join(selected), rows);
  return fmt::format("added {} rows to {}", tables::append_query(store_, table.name, columns, connection_, query, job_),
                     table.name);
}

}  // namespace precis::sql
