#include "tables/append.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include "base/parallel.h"
#include "tables/segment.h"
#include "tables/sql_text.h"

namespace precis::tables {
namespace {

// Turns batches into segments with their state, of which nothing shows until the commit.
class Appender {
 public:
  Appender(Store& store, const std::string& name, const Job& job)
      : store_(store),
        job_(job),
        turn_(job.cancellation.lock(store.appending)),
        lease_(store.catalog().lease()),
        writer_(store.engine(), job.cancellation),
        summariser_(store.engine(), job.cancellation),
        table_{name} {
    check_name(name);
    const TablePtr existing = store.catalog().snapshot()->find(name);
    if (!existing) return;
    if (existing->schema.attached()) {
      fail(ErrorCode::InvalidArgument, fmt::format("table {} is attached from {}, where precis never writes",
                                                   existing->name, existing->schema.attached_folder));
    }
    table_ = {existing->name, existing->schema, existing->views};
  }
  Appender(const Appender&) = delete;
  Appender& operator=(const Appender&) = delete;
  ~Appender() {
    if (!segments_.empty()) store_.has_garbage = true;
  }

  // Empty for a new table, until they are set.
  const std::vector<Column>& columns() const { return table_.schema.columns; }
  void set_columns(const std::vector<Column>& columns) {
    for (const Column& column : columns) {
      if (survives_parquet(column.type)) continue;
      fail(ErrorCode::InvalidArgument, fmt::format("column {}: Parquet cannot hold every value of type {}; cast it",
                                                   quoted_name(column.name), column.type));
    }
    table_.schema.columns = columns;
  }

  void add(const RowsPtr& batch) {
    constexpr double kNanosecondsEach = 1e6;
    const RowScan rows{columns(), {batch}};
    Segment& segment = segments_.emplace_back(random_id());
    Segment written;
    // Each waits for a sync, and a small batch takes one core. Only a view with a reach needs the written extents.
    parallel_for(table_.views.empty() ? 1 : 2, kNanosecondsEach, [&](std::size_t task) {
      if (task == 1) return add_states(segment, rows, [](const View& view) { return view.reach == 0; });
      written = write_segment(store_, writer_, table_, segment.id, writer_.scan(rows));
      writer_.forget_scans();
    });
    written.states = std::move(segment.states);
    segment = std::move(written);
    add_states(segment, rows, [&](const View& view) { return view.reach != 0 && table_.needs_state(view, segment); });
    job_.progress(fmt::format("{}: {} rows written", table_.name, rows_written()));
  }

  std::size_t segments() const { return segments_.size(); }
  void keep_first(std::size_t segments) {
    if (segments < segments_.size()) store_.has_garbage = true;
    segments_.resize(segments);
  }

  std::uint64_t commit() {
    sync_new_files(store_.catalog());
    job_.cancellation.check();
    store_.catalog().commit([&](const Snapshot& now) {
      const TablePtr existing = now.find(table_.name);
      if (existing && existing->schema != table_.schema) {
        fail(ErrorCode::InvalidArgument, fmt::format("table {} was created anew meanwhile; try again", table_.name));
      }
      return Edit{
          .table = table_.name, .schema = existing ? std::nullopt : std::optional(table_.schema), .added = segments_};
    });
    const std::uint64_t rows = rows_written();
    segments_.clear();
    return rows;
  }

 private:
  void add_states(Segment& segment, const RowScan& rows, absl::FunctionRef<bool(const View&)> is_due) {
    for (const View& view : table_.views) {
      if (segment.state_for(view) || !is_due(view)) continue;
      // A view must not keep rows out of its table.
      const Result<StateFile> state = attempt([&] {
        return build_state(store_.catalog().state_folder(), summariser_, view, segment, summariser_.scan(rows));
      });
      summariser_.forget_scans();
      job_.cancellation.check();
      if (state) segment.states[view.fingerprint] = *state;
      if (!state)
        spdlog::warn("view {} will not cover {} new rows: {}", view.name, rows.parts[0]->count, state.error().message);
    }
  }

  std::uint64_t rows_written() const {
    std::uint64_t rows = 0;
    for (const Segment& segment : segments_) rows += segment.rows;
    return rows;
  }

  Store& store_;
  const Job& job_;
  std::unique_lock<std::timed_mutex> turn_;
  Catalog::Lease lease_;
  Connection writer_;
  Connection summariser_;
  Table table_;
  std::vector<Segment> segments_;
};

}  // namespace

std::uint64_t append_files(Store& store, const std::string& table, const std::vector<InputFile>& files,
                           const Job& job) {
  Appender appender(store, table, job);
  Connection reader(store.engine(), job.cancellation);
  for (const InputFile& file : files) {
    Input input(reader, file, appender.columns());
    appender.set_columns(input.columns());
    const std::size_t before = appender.segments();
    input.read(
        store.batch_bytes(), [&](const RowsPtr& batch) { appender.add(batch); }, [&] { appender.keep_first(before); });
  }
  return appender.commit();
}

std::uint64_t append_query(Store& store, const std::string& table, const std::vector<Column>& columns,
                           Connection& source, const std::string& query, const Job& job) {
  store.catalog().create_if_missing();
  Appender appender(store, table, job);
  if (!appender.columns().empty() && appender.columns() != columns) {
    fail(ErrorCode::InvalidArgument, fmt::format("table {} has other columns", table));
  }
  appender.set_columns(columns);
  source.stream(query, store.batch_bytes(), [&](const RowsPtr& batch) { appender.add(batch); }, nullptr);
  return appender.commit();
}

void drop_table(Store& store, const std::string& table) {
  store.catalog().commit([&](const Snapshot& now) { return Edit{.table = now.table(table)->name, .dropped = true}; });
  store.has_garbage = true;
}

}  // namespace precis::tables
