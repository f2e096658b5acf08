#pragma once

#include <absl/functional/function_ref.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/cancellation.h"
#include "base/file.h"
#include "tables/schema.h"

// DuckDB's headers are slow to compile, so most files reach it only through this one.
namespace duckdb {
class ClientContext;
class ColumnDataCollection;
class Connection;
class DuckDB;
struct LogicalType;
}  // namespace duckdb

namespace precis::tables {

class Watchdog;

std::vector<Column> columns_of(const std::vector<std::string>& names, const std::vector<duckdb::LogicalType>& types);

// Rows in memory. They never change, so any number of queries may scan them.
struct Rows {
  std::vector<Column> columns;
  std::shared_ptr<duckdb::ColumnDataCollection> chunks;
  std::vector<Interval> chunk_times{};  // Empty if there is no time column.
  std::uint64_t count = 0;
  std::uint64_t bytes = 0;
};
using RowsPtr = std::shared_ptr<const Rows>;

// Parquet files, read by column name. A column that a file lacks is NULL.
struct FileScan {
  std::vector<Column> columns;
  std::vector<std::string> partitions{};
  std::function<std::vector<std::string>()> paths = nullptr;  // Called only if the scan stays in the plan.
  std::uint64_t rows = 0;
};

struct RowScan {
  std::vector<Column> columns;
  std::vector<RowsPtr> parts;
  Interval times = kEver;  // Chunks that lie outside may be skipped.
};

// The table function behind each published table. It takes the table's name.
inline constexpr const char* kTableFunction = "precis_table";

struct EngineOptions {
  Path spill_folder{};                          // Empty: never spill.
  std::optional<std::uint64_t> memory_limit{};  // Past it DuckDB spills, and at about twice that, queries fail.
  std::optional<unsigned> threads{};            // Unset: one for each core.
};

// An in-memory DuckDB with precis's functions. It never loads an extension.
class Engine {
 public:
  explicit Engine(const EngineOptions& options);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  static std::string version();
  duckdb::DuckDB& database() { return *database_; }
  Watchdog& watchdog() { return *watchdog_; }

 private:
  std::unique_ptr<duckdb::DuckDB> database_;
  std::unique_ptr<Watchdog> watchdog_;
};

// For one thread at a time. Each call fails with DuckDB's message.
class Connection {
 public:
  explicit Connection(Engine& engine, Cancellation cancellation = {});
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  static Connection& of(duckdb::ClientContext& context);

  void run(const std::string& sql);
  // NULL is the empty text.
  std::vector<std::vector<std::string>> texts(const std::string& sql);
  std::vector<Column> describe(const std::string& sql);
  RowsPtr collect(const std::string& sql, std::optional<std::size_t> time_column);

  // Yields the rows in order, in batches of about this size. With `reject`, the query's last column is no part of them:
  // where it is not NULL, `reject` gets the row's number, from 0, and that text.
  using Reject = std::function<void(std::uint64_t row, const std::string& problem)>;
  void stream(const std::string& sql, std::uint64_t batch_bytes, absl::FunctionRef<void(RowsPtr)> take,
              const Reject& reject);

  // "UTC" under any of its names.
  std::string zone();
  void set_zone(const std::string& zone);

  // A table expression for this connection's SQL, valid until `forget_scans`.
  std::string scan(FileScan files);
  std::string scan(RowScan rows);
  void forget_scans() { scans_.clear(); }
  const std::variant<FileScan, RowScan>& scan_at(std::size_t handle) const { return scans_.at(handle); }

  // Makes the table visible to all connections, each of which finds its files through its own `find_table`.
  void publish(const std::string& table);
  std::function<FileScan(const std::string& table)> find_table;
  // Otherwise DuckDB binds a prepared statement anew at each run.
  bool owner_revalidates_plans = false;

  // Runs DuckDB's own API. It is interrupted on cancellation, and what it throws becomes a failure.
  void supervised(absl::FunctionRef<void(duckdb::Connection&)> work);
  const Cancellation& cancellation() const { return cancellation_; }
  void set_cancellation(Cancellation cancellation) { cancellation_ = std::move(cancellation); }
  duckdb::ClientContext& context();

 private:
  Engine& engine_;
  Cancellation cancellation_;
  std::vector<std::variant<FileScan, RowScan>> scans_;
  std::unique_ptr<duckdb::Connection> connection_;
};

}  // namespace precis::tables
