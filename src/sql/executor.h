#pragma once

#include <absl/functional/function_ref.h>

#include <map>

#include "sql/analysis.h"
#include "sql/printer.h"

namespace duckdb {
class Planner;
class PreparedStatement;
}  // namespace duckdb

// Parses, binds and runs DuckDB's own statements.
namespace precis::sql {

// SQL from the network may only read precis's tables.
enum class Trust : std::uint8_t { Local, Remote };

// Once for each engine, before any other call here.
void install_hooks(tables::Engine& engine);

// What a statement is, as far as precis has a part in it.
struct Parsed {
  // A statement is refused only if its table is one of precis's.
  enum class Kind : std::uint8_t {
    Query,
    Explain,
    SetZone,
    Setting,
    CreateTable,
    Insert,
    DropTable,
    DropView,
    Refused,
    Other
  };

  Kind kind = Kind::Other;
  std::string name{};  // The table, the zone or the setting.
  std::string query{};
  std::string reason{};
  std::vector<Column> columns{};                   // An INSERT names them without types.
  std::vector<std::vector<std::string>> values{};  // The expressions, if the query is a plain VALUES.
  bool names_database = false;
  bool by_name = false;
  bool conditional = false;  // IF NOT EXISTS.
  bool analyze = false;
};

// What binding a statement shows.
struct Signature {
  std::vector<Column> columns;
  std::map<std::size_t, std::string> parameters;  // The type of each $n whose place settles it.
};

class Executor {
 public:
  struct Plan {
    std::shared_ptr<duckdb::PreparedStatement> statement;
    bool can_run_again;  // With the same answer, as long as its scans stand.
  };
  // Called once the first rows are ready and before any is written. It may still fail the statement.
  using Ready = absl::FunctionRef<void()>;

  Executor(tables::Connection& connection, Trust trust);

  // Fails on a statement that this trust does not allow.
  Parsed parse(const std::string& statement);

  // These three only bind the query.
  Signature describe(const std::string& statement);
  Findings inspect(const std::string& query);
  Aggregation inspect_view(const std::string& query);

  // For a query or an EXPLAIN.
  Plan plan(const std::string& statement, PlanReader& reader);
  // Neither calls `output.end`. With `whole`, nothing is written until all rows are there.
  void run(const Plan& plan, bool whole, Output& output, Ready ready);
  // For any other statement. `planned` is called before it starts. Says whether it has a result.
  bool run(const std::string& statement, PlanReader& reader, Ready planned, Output& output);

 private:
  struct Tree;

  void bind(const std::string& statement, absl::FunctionRef<void(duckdb::Planner&)> use);

  tables::Connection& connection_;
  Trust trust_;
  std::shared_ptr<Tree> last_parsed_;  // It spares the next bind a parse.
};

}  // namespace precis::sql
