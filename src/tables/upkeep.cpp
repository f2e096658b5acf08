#include "tables/upkeep.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "tables/attached.h"
#include "tables/segment.h"
#include "tables/state.h"
#include "tables/state_file.h"

namespace precis::tables {
namespace {

constexpr std::uint64_t kCompactedRows = 16'000'000;
constexpr std::uint64_t kCompactedBytes = 256 << 20;
constexpr std::size_t kCrowdedSegments = 64;
constexpr std::uint64_t kLeastGrowth = 4;

std::vector<Segments> runs_to_join(const Table& table) {
  std::vector<Segments> runs;
  std::uint64_t rows = 0;
  std::uint64_t bytes = 0;
  for (const SegmentPtr& segment : table.segments) {
    rows += segment->rows;
    bytes += segment->bytes;
    if (runs.empty() || rows > kCompactedRows || bytes > kCompactedBytes) {
      runs.emplace_back();
      rows = segment->rows;
      bytes = segment->bytes;
    }
    runs.back().push_back(segment);
  }
  std::erase_if(runs, [](const Segments& run) { return run.size() < 2; });
  return runs;
}

void add_crowded_runs(std::vector<Segments>& crowded, std::span<const SegmentPtr> run) {
  if (run.size() < kCrowdedSegments) return;
  const auto rows = run | std::views::transform([](const SegmentPtr& segment) { return segment->rows; });
  const auto largest = std::ranges::max_element(rows);
  if (kLeastGrowth * *largest <= std::ranges::fold_left(rows, std::uint64_t{0}, std::plus())) {
    crowded.emplace_back(run.begin(), run.end());
    return;
  }
  const auto place = static_cast<std::size_t>(largest - rows.begin());
  add_crowded_runs(crowded, run.first(place));
  add_crowded_runs(crowded, run.subspan(place + 1));
}

// State that cannot be folded is left to the backfill.
Segment join_run(Store& store, Connection& connection, const TablePtr& table, const Segments& run) {
  Segment joined = write_segment(store, connection, *table, random_id(), connection.scan(store.files_of(table, run)));
  for (const View& view : table->views) {
    const auto covers = [&](const SegmentPtr& segment) { return segment->state_for(view) != nullptr; };
    if (joined.state_for(view) || !std::ranges::all_of(run, covers)) continue;
    const Result<StateFile> folded = attempt([&] {
      const std::string states = read_states(store, connection, *table, view, run);
      return write_state(store.catalog().state_folder(), connection, view, joined, state_of_states(view, states));
    });
    if (folded) joined.states[view.fingerprint] = *folded;
  }
  return joined;
}

void join_runs(Store& store, const TablePtr& table, const std::vector<Segments>& runs, const Job& job) {
  store.has_garbage = true;
  Connection connection(store.engine(), job.cancellation);
  for (std::size_t index = 0; index < runs.size(); ++index) {
    job.progress(fmt::format("{}: writing segment {} of {}", table->name, index + 1, runs.size()));
    Edit edit{.table = table->name, .added = {join_run(store, connection, table, runs[index])}};
    connection.forget_scans();
    for (const SegmentPtr& segment : runs[index]) edit.removed.push_back(segment->id);
    sync_new_files(store.catalog());
    store.catalog().commit([&](const Snapshot& now) {
      // Another compaction may have come first.
      std::unordered_set<std::string_view> gone(edit.removed.begin(), edit.removed.end());
      for (const SegmentPtr& segment : now.table(table->name)->segments) gone.erase(segment->id);
      return gone.empty() ? std::optional(edit) : std::nullopt;
    });
    store.has_garbage = true;
  }
}

}  // namespace

Backfill backfill(Store& store, const std::string& table_name, const Job& job, const Wanted& wanted) {
  const Catalog::Lease lease = store.catalog().lease();
  const TablePtr table = follow_folder(store, store.catalog().snapshot()->table(table_name), job.cancellation);
  std::vector<Partial> missing;
  std::unordered_set<std::string_view> fingerprints;
  for (const View& view : table->views) {
    if (!table->fits(view)) continue;
    const std::size_t before = missing.size();
    if (fingerprints.contains(view.fingerprint)) continue;
    for (const SegmentPtr& segment : store.hot_state().coverage(table, view)->uncovered) {
      if (table->needs_state(view, *segment) && (!wanted || wanted(view, *segment)))
        missing.emplace_back(&view, segment);
    }
    if (missing.size() > before) fingerprints.insert(view.fingerprint);
  }
  return build_partials(store, table, missing, job);
}

void change_views(Store& store, const std::string& table,
                  absl::FunctionRef<void(const Snapshot&, std::vector<View>&)> change) {
  store.catalog().commit([&](const Snapshot& now) {
    Edit edit{.table = table, .views = now.table(table)->views};
    change(now, *edit.views);
    return edit;
  });
  store.has_garbage = true;
  store.hot_state().forget_all_but(*store.catalog().snapshot());
}

void expire_state(Store& store, const TablePtr& table) {
  Edit edit{table->name};
  for (const View& view : table->views) {
    if (view.reach == 0) continue;
    const CoveragePtr coverage = store.hot_state().coverage(table, view);
    std::vector<StateChange> expired;
    for (const SegmentPtr& segment : coverage->covered) {
      const auto needs = [&](const View& twin) {
        return twin.fingerprint == view.fingerprint && table->needs_state(twin, *segment);
      };
      if (std::ranges::none_of(table->views, needs)) expired.push_back({segment->id, view.fingerprint, std::nullopt});
    }
    // Many at once, since the rest then has to be folded again.
    if (4 * expired.size() >= coverage->covered.size()) edit.states.append_range(expired);
  }
  if (edit.states.empty()) return;
  commit_states(store, edit);
  store.has_garbage = true;
}

void verify_state(Store& store, const TablePtr& table, const View& view) {
  Connection connection(store.engine());
  const Result<std::string> read = attempt(
      [&] { return read_states(store, connection, *table, view, store.hot_state().coverage(table, view)->covered); });
  if (!read && read.error().code != ErrorCode::Corrupt) throw Failure(read.error());
}

Compaction compact(Store& store, const std::string& table_name, const Job& job) {
  const Catalog::Lease lease = store.catalog().lease();
  const TablePtr table = store.catalog().snapshot()->table(table_name);
  if (table->schema.attached()) {
    fail(ErrorCode::InvalidArgument,
         fmt::format("table {} is attached, and precis never changes its files", table->name));
  }
  join_runs(store, table, runs_to_join(*table), job);
  backfill(store, table->name, job);
  return {table->segments.size(), store.catalog().snapshot()->table(table->name)->segments.size()};
}

void compact_if_due(Store& store, const std::string& table_name, const Job& job) {
  const Catalog::Lease lease = store.catalog().lease();
  const TablePtr table = store.catalog().snapshot()->find(table_name);
  if (!table || table->schema.attached()) return;
  std::vector<Segments> crowded;
  for (const Segments& run : runs_to_join(*table)) add_crowded_runs(crowded, run);
  if (crowded.empty()) return;
  join_runs(store, table, crowded, job);
  backfill(store, table->name, job);
}

}  // namespace precis::tables
