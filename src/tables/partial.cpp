#include "tables/partial.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "base/parallel.h"
#include "tables/attached.h"
#include "tables/segment.h"
#include "tables/sql_text.h"
#include "tables/state_file.h"

namespace precis::tables {
namespace {

constexpr auto kCommitEvery = std::chrono::seconds(1);
// DuckDB gives a row group to one thread, so it gains nothing from a second on a segment up to this size.
constexpr std::uint64_t kSmallSegmentRows = 122'880;
// A statement and a sync take as long as summarising 100,000 rows, so many small segments share both.
constexpr std::size_t kLeastSharing = 8;
constexpr std::size_t kMostSharing = 512;
constexpr std::uint64_t kMostSharedRows = 4'000'000;

// Files may differ in a column's type. Where one has a time zone and another not, the values depend on the query's.
void require_zone_free_reading(const View& view, const std::vector<Column>& stored) {
  for (const Column& own : stored) {
    for (const Column& input : view.inputs) {
      if (!same_name(input.name, own.name) || is_zoned(input.type) == is_zoned(own.type) ||
          !(is_time(own.type) || own.type == "VARCHAR"))
        continue;
      fail(ErrorCode::Unsupported,
           fmt::format("its column {} is {}, and the table's is {}", quoted_name(own.name), own.type, input.type));
    }
  }
}

// The first, or the small ones from it on.
std::span<const Partial> next_batch(std::span<const Partial> partials) {
  std::size_t small = 0;
  for (std::uint64_t rows = 0; small < std::min(partials.size(), kMostSharing) && rows < kMostSharedRows; ++small) {
    const Partial& next = partials[small];
    if (next.segment->rows > kSmallSegmentRows || (small >= kLeastSharing && next.view != partials[0].view)) break;
    rows += next.segment->rows;
  }
  return partials.first(std::max(small, 1UZ));
}

bool may_share_file(const Table& table, std::span<const Partial> batch) {
  // A column of that name would hide the one by which DuckDB tells a row's file.
  const auto hides_file = [](const Column& column) { return same_name(column.name, "filename"); };
  const auto is_of_first_view = [&](const Partial& partial) { return partial.view == batch[0].view; };
  return batch.size() >= kLeastSharing && std::ranges::all_of(batch, is_of_first_view) &&
         std::ranges::none_of(table.schema.columns, hides_file);
}

std::vector<StateFile> build_together(Store& store, const TablePtr& table, std::span<const Partial> batch,
                                      const Cancellation& cancellation) {
  const View& view = *batch[0].view;
  const Segments segments = batch | std::views::transform(&Partial::segment) | std::ranges::to<std::vector>();
  const FileScan files = store.files_of(table, segments);
  const auto listed = [paths = files.paths()](auto quote) {
    return join(paths | std::views::transform(quote) | std::ranges::to<std::vector>());
  };
  Connection connection(store.engine(), cancellation);
  if (table->schema.attached()) {
    std::vector<Column> stored;
    for (const std::vector<std::string>& found : connection.texts(
             fmt::format("SELECT DISTINCT name, duckdb_type FROM parquet_schema([{}])", listed(quoted_path))))
      stored.push_back({found[0], found[1]});
    require_zone_free_reading(view, stored);
  }
  connection.set_zone(view.zone);
  return write_shared_state(store.catalog().state_folder(), connection, view, segments, connection.scan(files),
                            fmt::format("enum_code(CAST(filename AS ENUM({})))", listed(quoted_text)));
}

std::vector<Result<StateFile>> build_batch(Store& store, const TablePtr& table, std::span<const Partial> batch,
                                           const Cancellation& cancellation) {
  constexpr double kNanosecondsEach = 1e6;
  if (may_share_file(*table, batch)) {
    // A failure may be of one segment, which must not cost the others their state.
    const auto shared = attempt([&] { return build_together(store, table, batch, cancellation); });
    if (shared) return {shared->begin(), shared->end()};
  }
  const Catalog& catalog = store.catalog();
  std::vector<Result<StateFile>> states(batch.size());
  parallel_for(batch.size(), kNanosecondsEach, [&](std::size_t place) {
    cancellation.check();
    Connection connection(store.engine(), cancellation);
    states[place] = attempt([&] {
      return build_partial(connection, table->schema, batch[place], catalog.path_of(*table, *batch[place].segment),
                           catalog.state_folder());
    });
  });
  return states;
}

void build_here(Store& store, const TablePtr& table, std::span<const Partial> partials, const Job& job,
                TakeOutcomes take) {
  std::vector<PartialOutcome> outcomes;
  Instant taken = Clock::now();
  for (std::size_t done = 0; done < partials.size();) {
    const std::span<const Partial> batch = next_batch(partials.subspan(done));
    job.progress(fmt::format("view {}: segment {} of {}", batch[0].view->name, done + 1, partials.size()));
    const std::vector<Result<StateFile>> states = build_batch(store, table, batch, job.cancellation);
    job.cancellation.check();
    for (const auto& [partial, state] : std::views::zip(batch, states)) outcomes.emplace_back(partial, state);
    done += batch.size();
    if (done < partials.size() && Clock::now() < taken + kCommitEvery) continue;
    take(std::exchange(outcomes, {}));
    taken = Clock::now();
  }
}

void commit_declared(Store& store, const std::string& table_name, std::span<const StateChange> built) {
  Edit edit{table_name};
  if (const TablePtr table = store.catalog().snapshot()->find(table_name)) {
    std::ranges::copy_if(built, std::back_inserter(edit.states), [&](const StateChange& change) {
      return std::ranges::contains(table->views, change.view, &View::fingerprint);
    });
  }
  if (edit.states.size() < built.size()) store.has_garbage = true;
  if (edit.states.empty()) return;
  sync_new_files(store.catalog());
  commit_states(store, edit);
}

}  // namespace

StateFile build_partial(Connection& connection, const Schema& schema, const Partial& partial, const Path& file,
                        const Path& state_folder) {
  if (schema.attached()) {
    const std::string stored = fmt::format("FROM read_parquet({}, hive_partitioning = false)", quoted_path(file));
    require_zone_free_reading(*partial.view, connection.describe(stored));
  }
  connection.forget_scans();
  const FileScan rows{schema.columns, schema.partitions, [file] { return std::vector{file.string()}; },
                      partial.segment->rows};
  return build_state(state_folder, connection, *partial.view, *partial.segment, connection.scan(rows));
}

Backfill build_partials(Store& store, const TablePtr& table, std::span<const Partial> partials, const Job& job) {
  Backfill done;
  if (partials.empty()) return done;
  for (const Partial& partial : partials) let_settle(*table, *partial.segment);

  const auto take = [&](std::vector<PartialOutcome> outcomes) {
    const std::size_t before = done.built.size();
    for (auto& [partial, state] : outcomes) {
      if (!is_unchanged(*table, *partial.segment)) {
        store.has_garbage = true;
      } else if (state) {
        done.built.push_back({partial.segment->id, partial.view->fingerprint, *std::move(state)});
      } else if (!done.first_failure) {
        done.first_failure = {state.error().code, fmt::format("view {} cannot cover {}: {}", partial.view->name,
                                                              partial.segment->name, state.error().message)};
      }
    }
    commit_declared(store, table->name, std::span(done.built).subspan(before));
  };
  if (job.cluster) {
    store.has_garbage = true;
    job.cluster->build(store.catalog(), *table, partials, job, take);
  } else {
    build_here(store, table, partials, job, take);
  }
  return done;
}

}  // namespace precis::tables
