#include <fmt/format.h>
#include <re2/re2.h>

#include "importer/readers.h"
#include "sql/lower.h"
#include "tables/catalog.h"

namespace precis::importer {
namespace {

using Kind = sql::Parsed::Kind;

planner::Source table_with(const std::vector<tables::Column>& columns) {
  planner::Source table;
  for (const auto& [name, type] : columns) {
    table.columns.push_back({name, type});
    if (table.time_column.empty() && type.starts_with("TIMESTAMP")) table.time_column = name;
  }
  return table;
}

// Only parses: nothing in a script is ever run.
class Classifier {
 public:
  Classifier() : engine_({}), connection_(engine_), executor_(connection_, sql::Trust::Local) {}

  Result<sql::Parsed> parse(const std::string& statement) {
    return attempt([&] { return executor_.parse(statement); });
  }

 private:
  tables::Engine engine_;
  tables::Connection connection_;
  sql::Executor executor_;
};

bool declares_table(const Result<sql::Parsed>& parsed) {
  return parsed && parsed->kind == Kind::CreateTable && !parsed->columns.empty();
}

std::string first_line_of(const std::string& message) { return message.substr(0, message.find('\n')); }

void add_bound(planner::WorkloadQuery query, sql::FrontEnd& front_end, Harvest& harvest) {
  const auto bound = attempt([&] { return front_end.lower({.language = query.language, .text = query.text}); });
  if (!bound) {
    static const RE2 unknown_table("Table with name (.+?) does not exist");
    std::string table;
    if (!RE2::PartialMatch(bound.error().message, unknown_table, &table)) {
      return harvest.skip(query.name, planner::cause_of_refusal(bound.error()));
    }
    harvest.note(fmt::format(
        "the columns of table {} are not known, and `precis plan` needs them: add its CREATE TABLE, or --data-dir",
        table));
  }
  harvest.add(std::move(query));
}

}  // namespace

void read_catalog(const std::string& data_folder, Harvest& harvest) {
  if (!exists(Path(data_folder) / "catalog.log")) fail(ErrorCode::InvalidArgument, "it is not a data folder");
  tables::Catalog catalog(data_folder, tables::Creation::WithFirstTable);
  const tables::SnapshotPtr snapshot = catalog.snapshot();
  for (const auto& [key, table] : snapshot->tables) {
    planner::Source& source = harvest.facts.sources[table->name] = table_with(table->schema.columns);
    source.rows = static_cast<double>(table->rows);
  }
}

void read_sql_tables(const std::string& script, Harvest& harvest) {
  if (script.contains('\0')) fail(ErrorCode::InvalidArgument, "it is not UTF-8");
  Classifier classifier;
  for (const sql::Statement& statement : sql::split_statements(script)) {
    const Result<sql::Parsed> parsed = classifier.parse(statement.text);
    if (declares_table(parsed)) harvest.facts.sources.try_emplace(parsed->name, table_with(parsed->columns));
  }
}

void read_sql_queries(const std::string& script, const std::string& name, const Options& options, Harvest& harvest) {
  Classifier classifier;
  sql::FrontEnd front_end(harvest.facts);
  for (int number = 1; const sql::Statement& statement : sql::split_statements(script)) {
    planner::WorkloadQuery query{.name = fmt::format("{} {}", name, number++),
                                 .language = planner::Language::Sql,
                                 .text = statement.text,
                                 .every = options.every.value_or(kUsualPeriod)};
    const auto own = attempt([&] { return sql::parse_own(statement.text); });
    if (own && *own && (*own)->verb == sql::OwnStatement::Verb::CreateView) {
      query.name = (*own)->name;
      query.text = (*own)->query;
    }
    const Result<sql::Parsed> parsed = classifier.parse(query.text);
    if (declares_table(parsed)) continue;
    if (parsed && parsed->kind == Kind::Query) {
      add_bound(std::move(query), front_end, harvest);
    } else {
      harvest.skip(query.name, parsed || (own && *own) ? "it is not a query" : first_line_of(parsed.error().message));
    }
  }
}

}  // namespace precis::importer
