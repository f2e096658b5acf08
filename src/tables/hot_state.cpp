#include "tables/hot_state.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "tables/state.h"
#include "tables/state_file.h"
#include "tables/store.h"

namespace precis::tables {
namespace {

// Runs below this size always fold, since that takes no longer than a query.
constexpr std::uint64_t kSmallRunBytes = 1 << 20;
constexpr std::uint64_t kRunGrowth = 4;
// Parquet's compression and dictionaries hide about this factor.
constexpr std::uint64_t kMemoryPerStoredByte = 4;
constexpr std::int64_t kBucketsInBlock = 32;

// By time, so that a range skips the rest. Sketches are large, so within a block of buckets those of one group lie
// together: its total then stays in the processor's cache while they merge, and threads seldom share a group.
std::string order_in_memory(const View& view) {
  if (!view.time_key) return "";
  const std::string time = key_name(*view.time_key);
  const Grid& grid = view.keys[*view.time_key].bucket->grid;
  if (!view.has_sketch() || grid.in_months) return " ORDER BY " + time;
  std::string order = fmt::format(" ORDER BY ({}) // {} // {}", micros_of(time), grid.width, kBucketsInBlock);
  for (std::size_t key = 0; key < view.keys.size(); ++key) {
    if (key != view.time_key) order += ", " + key_name(key);
  }
  return order + ", " + time;
}

}  // namespace

std::shared_ptr<HotState::Entry> HotState::entry_for(const Table& table, const View& view) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<Entry>& entry = entries_[{table.name, view.fingerprint}];
  if (!entry) entry = std::make_shared<Entry>();
  return entry;
}

CoveragePtr HotState::coverage(const TablePtr& table, const View& view) {
  const std::shared_ptr<Entry> entry = entry_for(*table, view);
  const std::scoped_lock lock(entry->coverage_mutex);
  if (entry->coverage && entry->coverage->table == table) return entry->coverage;
  Coverage coverage{table};
  for (const SegmentPtr& segment : table->segments) {
    const StateFile* const state = segment->state_for(view);
    (state ? coverage.covered : coverage.uncovered).push_back(segment);
    if (!state) continue;
    coverage.times.push_back(state->times);
    coverage.all_times = coverage.all_times.hull(state->times);
    coverage.covered_rows += segment->rows;
    coverage.state_rows += state->rows;
    coverage.state_bytes += state->bytes;
  }
  return entry->coverage = std::make_shared<Coverage>(std::move(coverage));
}

double HotState::folded_share(const Table& table, const View& view) { return entry_for(table, view)->folded_share; }

HotState::Source HotState::scan(Connection& reader, const CoveragePtr& coverage, const View& view, Interval times) {
  const std::shared_ptr<Entry> entry = entry_for(*coverage->table, view);
  // A process that asks once would load it for nothing.
  const bool first_use = entry->last_use.exchange(++uses_) == 0;
  // One that did not fit is tried again once compaction or expiry has halved it.
  const bool may_fit = entry->too_large_bytes == 0 || 2 * coverage->state_bytes <= entry->too_large_bytes;
  if (!first_use && may_fit) {
    const auto lock = reader.cancellation().lock(entry->runs_mutex);
    if (entry->loaded != coverage) load(*entry, coverage, view, reader.cancellation());
    if (entry->loaded == coverage) {
      RowScan rows{state_columns(view), {}, times};
      for (const Run& run : entry->runs) rows.parts.push_back(run.rows);
      return {reader.scan(std::move(rows)), true, entry->runs.size() == 1};
    }
  }
  Segments needed;
  for (const auto& [segment, held] : std::views::zip(coverage->covered, coverage->times)) {
    if (times == kEver || held.overlaps(times)) needed.push_back(segment);
  }
  return {read_states(store_, reader, *coverage->table, view, needed), false, needed.size() == 1};
}

void HotState::load(Entry& entry, const CoveragePtr& coverage, const View& view, const Cancellation& cancellation) {
  std::unordered_set<std::string_view> missing;
  for (const SegmentPtr& segment : coverage->covered) missing.insert(segment->id);
  entry.loaded = nullptr;
  entry.too_large_bytes = 0;
  std::erase_if(entry.runs, [&](const Run& run) {
    return !std::ranges::all_of(run.segments, [&](const std::string& id) { return missing.contains(id); });
  });
  for (const Run& run : entry.runs) {
    for (const std::string& id : run.segments) missing.erase(id);
  }

  Connection loader(store_.engine(), cancellation);
  const auto fold = [&](const std::string& states) {
    return loader.collect(state_of_states(view, states) + order_in_memory(view), view.time_key);
  };
  const auto total = [&](std::uint64_t Rows::* amount) {
    return std::ranges::fold_left(entry.runs, std::uint64_t{0},
                                  [&](std::uint64_t sum, const Run& run) { return sum + (*run.rows).*amount; });
  };
  // A slice at a time, so that state which turns out too large is never all in memory.
  Segments slice;
  std::uint64_t slice_bytes = 0;
  const auto add_slice = [&] {
    Run added{{}, fold(read_states(store_, loader, *coverage->table, view, slice))};
    for (const SegmentPtr& segment : std::exchange(slice, {})) added.segments.insert(segment->id);
    slice_bytes = 0;
    entry.runs.push_back(std::move(added));
    for (std::vector<Run>& runs = entry.runs; runs.size() > 1; runs.pop_back()) {
      Run& older = runs[runs.size() - 2];
      Run& newer = runs.back();
      // Folding takes several times its input's memory.
      if (older.rows->bytes > std::max(kRunGrowth * newer.rows->bytes, kSmallRunBytes) ||
          older.rows->bytes + newer.rows->bytes > budget_ / kRunGrowth) {
        break;
      }
      older.rows = fold(loader.scan(RowScan{state_columns(view), {older.rows, newer.rows}}));
      older.segments.merge(newer.segments);
      loader.forget_scans();
    }
  };
  for (const SegmentPtr& segment : coverage->covered) {
    if (missing.erase(segment->id) == 0) continue;
    slice.push_back(segment);
    slice_bytes += kMemoryPerStoredByte * segment->state_for(view)->bytes;
    if (slice_bytes <= budget_ && (missing.empty() || slice_bytes > budget_ / kRunGrowth)) add_slice();
    if (slice_bytes > budget_ || total(&Rows::bytes) > budget_) {
      entry.too_large_bytes = coverage->state_bytes;
      entry.runs.clear();
      break;
    }
  }
  entry.bytes = total(&Rows::bytes);
  if (entry.too_large_bytes != 0) return;
  entry.folded_share = static_cast<double>(total(&Rows::count) + 1) / static_cast<double>(coverage->state_rows + 1);
  entry.loaded = coverage;
  evict_for(entry);
}

void HotState::evict_for(const Entry& kept) {
  const std::scoped_lock lock(mutex_);
  for (;;) {
    std::uint64_t held = 0;
    auto idlest = entries_.end();
    for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
      held += entry->second->bytes;
      if (entry->second.get() == &kept || entry->second->bytes == 0) continue;
      if (idlest == entries_.end() || entry->second->last_use < idlest->second->last_use) idlest = entry;
    }
    if (held <= budget_ || idlest == entries_.end()) return;
    entries_.erase(idlest);
    ++evictions_;
  }
}

void HotState::forget_all_but(const Snapshot& snapshot) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(entries_, [&](const auto& entry) {
    const TablePtr table = snapshot.find(entry.first.first);
    return !table || !std::ranges::contains(table->views, entry.first.second, &View::fingerprint);
  });
}

}  // namespace precis::tables
