#include "sql/database.h"

#include "sql/executor.h"
#include "tables/sql_text.h"

namespace precis::sql {

Database::Database(const Path& folder, std::optional<std::uint64_t> memory_limit, tables::Creation creation)
    : store_(folder, memory_limit, creation), publisher_(store_.engine()) {
  install_hooks(store_.engine());
}

tables::SnapshotPtr Database::published_snapshot() {
  const std::scoped_lock lock(mutex_);
  tables::SnapshotPtr newest = store_.catalog().snapshot();
  if (newest == published_) return newest;
  publisher_.find_table = [newest](const std::string& name) {
    return tables::FileScan{newest->table(name)->schema.columns};
  };
  for (const auto& [key, table] : published_->tables) {
    if (!newest->find(key)) publisher_.run("DROP VIEW IF EXISTS " + tables::quoted_name(table->name));
  }
  for (const auto& [key, table] : newest->tables) {
    const tables::TablePtr before = published_->find(key);
    if (!before || before->schema.columns != table->schema.columns) publisher_.publish(table->name);
  }
  store_.hot_state().forget_all_but(*newest);
  return published_ = newest;
}

}  // namespace precis::sql
