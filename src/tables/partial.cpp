#include "tables/partial.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "base/parallel.h"
#include "tables/attached.h"
#include "tables/segment.h"
#include "tables/sql_text.h"
#include "tables/state.h"

namespace precis::tables {
namespace {

constexpr auto kCommitEvery = std::chrono::seconds(1);

// Files may differ in a column's type. Where one has a time zone and another not, the values depend on the query's.
void require_zone_free_reading(Connection& connection, const View& view, const Path& file) {
  for (const Column& own :
       connection.describe(fmt::format("FROM read_parquet({}, hive_partitioning = false)", quoted_path(file)))) {
    for (const Column& input : view.inputs) {
      if (!same_name(input.name, own.name) || is_zoned(input.type) == is_zoned(own.type) ||
          !(is_time(own.type) || own.type == "VARCHAR"))
        continue;
      fail(ErrorCode::Unsupported,
           fmt::format("its column {} is {}, and the table's is {}", quoted_name(own.name), own.type, input.type));
    }
  }
}

// The first, or the small ones from it on. DuckDB gives a row group to one thread, so those are built side by side.
std::span<const Partial> next_batch(std::span<const Partial> partials) {
  constexpr std::size_t kMost = 64;
  constexpr std::uint64_t kRowGroup = 122'880;
  const auto is_small = [](const Partial& partial) { return partial.segment->rows <= kRowGroup; };
  const auto small = std::ranges::distance(partials | std::views::take(kMost) | std::views::take_while(is_small));
  return partials.first(std::max(static_cast<std::size_t>(small), 1UZ));
}

void build_here(Store& store, const Table& table, std::span<const Partial> partials, const Job& job,
                TakeOutcomes take) {
  constexpr double kNanosecondsEach = 1e6;
  const Catalog& catalog = store.catalog();
  std::vector<PartialOutcome> outcomes;
  Instant taken = Clock::now();
  for (std::size_t done = 0; done < partials.size();) {
    const std::span<const Partial> batch = next_batch(partials.subspan(done));
    job.progress(fmt::format("view {}: state file {} of {}", batch[0].view->name, done + 1, partials.size()));
    std::vector<Result<StateFile>> states(batch.size());
    parallel_for(batch.size(), kNanosecondsEach, [&](std::size_t place) {
      Connection connection(store.engine(), job.cancellation);
      states[place] = attempt([&] {
        return build_partial(connection, table.schema, batch[place], catalog.path_of(table, *batch[place].segment),
                             catalog.state_folder());
      });
    });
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
  if (schema.attached()) require_zone_free_reading(connection, *partial.view, file);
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
    build_here(store, *table, partials, job, take);
  }
  return done;
}

}  // namespace precis::tables
