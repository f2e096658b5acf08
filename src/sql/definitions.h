#pragma once

#include "sql/executor.h"
#include "sql/script.h"
#include "tables/store.h"

namespace precis::sql {

// Runs the statements that change the catalog.
class Definitions {
 public:
  Definitions(tables::Store& store, tables::Connection& connection, Executor& executor, const tables::Job& job)
      : store_(store), connection_(connection), executor_(executor), job_(job) {}

  // Of its result, if it has one.
  static std::vector<Column> columns_of(const OwnStatement& statement);

  void run(const OwnStatement& statement, const std::optional<summary::AccuracyTarget>& accuracy, Output& output);
  // False if it is not about one of precis's tables.
  bool run(const Parsed& statement, Output& output);

 private:
  std::string create_view(const OwnStatement& statement, const summary::AccuracyTarget& accuracy);
  std::string refresh_view(const std::string& name);
  std::string drop_view(const OwnStatement& statement);
  void show_views(Output& output);
  std::string create_table(const Parsed& statement);
  std::string insert(const Parsed& statement, const tables::Table& table);

  tables::Store& store_;
  tables::Connection& connection_;
  Executor& executor_;
  const tables::Job& job_;
};

}  // namespace precis::sql
