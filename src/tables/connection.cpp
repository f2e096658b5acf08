#include <duckdb/common/types/column/column_data_collection.hpp>
#include <duckdb/common/types/date.hpp>
#include <duckdb/main/client_context.hpp>
#include <duckdb/main/client_context_state.hpp>
#include <duckdb/main/connection.hpp>
#include <duckdb/main/database.hpp>

#include "base/resident.h"
#include "tables/engine.h"
#include "tables/sql_text.h"
#include "tables/watchdog.h"

namespace precis::tables {
namespace {

using duckdb::Allocator;
using duckdb::DataChunk;
using duckdb::idx_t;

constexpr const char* kOwnerKey = "precis_connection";

struct Owner : duckdb::ClientContextState {
  explicit Owner(Connection& owner) : connection(owner) {}
  Connection& connection;
};

template <class Outcome>
Outcome checked(Outcome result) {
  if (result->HasError()) result->GetErrorObject().Throw();
  return result;
}

ErrorCode code_of(duckdb::ExceptionType type) {
  switch (type) {
    case duckdb::ExceptionType::IO: return ErrorCode::Unavailable;
    case duckdb::ExceptionType::OUT_OF_MEMORY: return ErrorCode::TooLarge;
    default: return ErrorCode::InvalidArgument;
  }
}

// Of a flat vector of dates or timestamps.
Interval times_in(duckdb::Vector& times, idx_t count) {
  constexpr std::int64_t kFarthestDay = kEver.to / kMicrosPerDay;
  const bool dates = times.GetType().id() == duckdb::LogicalTypeId::DATE;
  Interval hull;
  for (idx_t row = 0; row < count; ++row) {
    if (duckdb::FlatVector::IsNull(times, row)) continue;
    const std::int64_t time =
        dates ? kMicrosPerDay * std::clamp<std::int64_t>(duckdb::FlatVector::GetData<std::int32_t>(times)[row],
                                                         -kFarthestDay, kFarthestDay)
              : duckdb::FlatVector::GetData<std::int64_t>(times)[row];
    hull = hull.hull({time, time});
  }
  return hull;
}

class RowsBuilder {
 public:
  RowsBuilder(const duckdb::vector<std::string>& names, const duckdb::vector<duckdb::LogicalType>& types)
      : rows_{columns_of(names, types),
              std::make_shared<duckdb::ColumnDataCollection>(Allocator::DefaultAllocator(), types)} {
    rows_.chunks->InitializeAppend(appending_);
  }

  void append(DataChunk& chunk) { rows_.chunks->Append(appending_, chunk); }
  std::uint64_t bytes() const { return rows_.chunks->AllocationSize(); }

  RowsPtr finish(std::optional<std::size_t> time_column) && {
    rows_.count = rows_.chunks->Count();
    rows_.bytes = rows_.chunks->SizeInBytes();
    if (time_column) {
      for (DataChunk& chunk : rows_.chunks->Chunks({*time_column})) {
        rows_.chunk_times.push_back(times_in(chunk.data[0], chunk.size()));
      }
    }
    return std::make_shared<Rows>(std::move(rows_));
  }

 private:
  Rows rows_;
  duckdb::ColumnDataAppendState appending_;
};

duckdb::unique_ptr<DataChunk> next_chunk(duckdb::QueryResult& result) {
  auto chunk = result.Fetch();
  if (result.HasError()) result.GetErrorObject().Throw();
  return chunk && chunk->size() > 0 ? std::move(chunk) : nullptr;
}

}  // namespace

std::vector<Column> columns_of(const std::vector<std::string>& names, const std::vector<duckdb::LogicalType>& types) {
  std::vector<Column> columns;
  for (std::size_t index = 0; index < types.size(); ++index) columns.push_back({names[index], types[index].ToString()});
  return columns;
}

Connection::Connection(Engine& engine, Cancellation cancellation)
    : engine_(engine),
      cancellation_(std::move(cancellation)),
      connection_(std::make_unique<duckdb::Connection>(engine.database())) {
  context().registered_state->Insert(kOwnerKey, duckdb::make_shared_ptr<Owner>(*this));
  context().config.streaming_buffer_size = 8 << 20;
}

// While an exception unwinds, DuckDB frees a connection without waiting for the tasks of a query that it streams.
Connection::~Connection() { context().Destroy(); }  // NOLINT(bugprone-exception-escape): the context is never null.

Connection& Connection::of(duckdb::ClientContext& context) {
  return context.registered_state->Get<Owner>(kOwnerKey)->connection;
}

duckdb::ClientContext& Connection::context() { return *connection_->context; }

void Connection::supervised(absl::FunctionRef<void(duckdb::Connection&)> work) {
  cancellation_.check();
  if (!allocation_favours_speed) allocation_favours_speed = true;
  const Watchdog::Watch watch(engine_.watchdog(), cancellation_, [this] { connection_->Interrupt(); });
  try {
    work(*connection_);
  } catch (const Failure&) {
    throw;
  } catch (const std::exception& thrown) {
    if (const std::optional<Error> verdict = watch.verdict()) throw Failure(*verdict);
    const duckdb::ErrorData error(thrown);
    fail(code_of(error.Type()), error.Message());
  }
}

void Connection::run(const std::string& sql) {
  supervised([&](duckdb::Connection& duck) { checked(duck.Query(sql)); });
}

std::vector<std::vector<std::string>> Connection::texts(const std::string& sql) {
  std::vector<std::vector<std::string>> rows;
  supervised([&](duckdb::Connection& duck) {
    const auto result = checked(duck.Query(sql));
    while (const auto chunk = next_chunk(*result)) {
      for (idx_t row = 0; row < chunk->size(); ++row) {
        std::vector<std::string>& cells = rows.emplace_back();
        for (const duckdb::Vector& column : chunk->data) {
          const duckdb::Value value = column.GetValue(row);
          cells.push_back(value.IsNull() ? "" : value.ToString());
        }
      }
    }
  });
  return rows;
}

std::vector<Column> Connection::describe(const std::string& sql) {
  std::vector<Column> columns;
  for (const std::vector<std::string>& row : texts("DESCRIBE " + sql)) columns.push_back({row.at(0), row.at(1)});
  return columns;
}

RowsPtr Connection::collect(const std::string& sql, std::optional<std::size_t> time_column) {
  RowsPtr rows;
  supervised([&](duckdb::Connection& duck) {
    const auto result = checked(duck.SendQuery(sql));
    RowsBuilder builder(result->names, result->types);
    while (const auto chunk = next_chunk(*result)) builder.append(*chunk);
    rows = std::move(builder).finish(time_column);
  });
  return rows;
}

void Connection::stream(const std::string& sql, std::uint64_t batch_bytes, absl::FunctionRef<void(RowsPtr)> take,
                        const Reject& reject) {
  supervised([&](duckdb::Connection& duck) {
    // With less room than the piece that one thread reads, the other threads wait for their turn.
    const idx_t usual = std::exchange(context().config.streaming_buffer_size, batch_bytes / 4);
    auto sent = duck.SendQuery(sql);
    context().config.streaming_buffer_size = usual;
    const auto result = checked(std::move(sent));
    auto types = result->types;
    if (reject) types.pop_back();
    std::optional<RowsBuilder> batch;
    std::uint64_t rows_before = 0;
    while (const auto chunk = next_chunk(*result)) {
      if (reject) {
        const duckdb::Vector& problems = chunk->data.back();
        for (idx_t row = 0; row < chunk->size(); ++row) {
          if (!duckdb::FlatVector::IsNull(problems, row)) reject(rows_before + row, problems.GetValue(row).ToString());
        }
        chunk->data.pop_back();
      }
      rows_before += chunk->size();
      if (!batch) batch.emplace(result->names, types);
      batch->append(*chunk);
      if (batch->bytes() < batch_bytes) continue;
      take(std::move(*batch).finish({}));
      batch.reset();
    }
    if (batch) take(std::move(*batch).finish({}));
  });
}

std::string Connection::zone() {
  duckdb::Value setting;
  context().TryGetCurrentSetting("TimeZone", setting);
  const std::string name = setting.ToString();
  const std::string_view last = std::string_view(name).substr(name.starts_with("Etc/") ? 4 : 0);
  return std::ranges::contains(std::array{"UTC", "UCT", "GMT", "Universal", "Zulu"}, last) ? "UTC" : name;
}

void Connection::set_zone(const std::string& zone) {
  if (!zone.empty() && zone != this->zone()) run("SET TimeZone = " + quoted_text(zone));
}

std::string Connection::scan(FileScan files) {
  scans_.emplace_back(std::move(files));
  return "precis_files(" + std::to_string(scans_.size() - 1) + ")";
}

std::string Connection::scan(RowScan rows) {
  scans_.emplace_back(std::move(rows));
  return "precis_rows(" + std::to_string(scans_.size() - 1) + ")";
}

void Connection::publish(const std::string& table) {
  run("CREATE OR REPLACE VIEW " + quoted_name(table) + " AS FROM " + kTableFunction + "(" + quoted_text(table) + ")");
}

}  // namespace precis::tables
