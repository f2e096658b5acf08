#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <unordered_set>

#include "tables/engine.h"

namespace precis::tables {

class Store;

// What a view holds for one version of its table.
struct Coverage {
  TablePtr table;
  Segments covered{};
  Segments uncovered{};
  std::vector<Interval> times{};  // Of each covered segment's state.
  Interval all_times{};
  std::uint64_t covered_rows = 0;
  std::uint64_t state_rows = 0;
  std::uint64_t state_bytes = 0;
};
using CoveragePtr = std::shared_ptr<const Coverage>;

// Keeps the state of the views in use folded in memory, so that a query's cost follows its groups and not the segments.
class HotState {
 public:
  HotState(Store& store, std::uint64_t budget) : store_(store), budget_(budget) {}

  CoveragePtr coverage(const TablePtr& table, const View& view);

  // What folding has left of the state files' rows, as a share. 1 for a view that is not in memory.
  double folded_share(const Table& table, const View& view);

  struct Source {
    std::string sql;  // A table expression.
    bool in_memory;
    bool folded;  // No group has two rows.
  };
  // At least the state whose time key lies in `times`. A view is read from its files the first time, and if it is too
  // large. Fails if a state file is damaged.
  Source scan(Connection& reader, const CoveragePtr& coverage, const View& view, Interval times);

  // Whoever keeps scans should let go of them when this grows.
  std::uint64_t evictions() const { return evictions_; }

  // Lets go of the views that are gone.
  void forget_all_but(const Snapshot& snapshot);

 private:
  // The folded state of some segments. Each run is several times the size of the next, so that a new segment seldom
  // makes all of them fold again.
  struct Run {
    std::unordered_set<std::string> segments;
    RowsPtr rows;
  };
  struct Entry {
    std::mutex coverage_mutex;
    CoveragePtr coverage;
    std::timed_mutex runs_mutex;
    CoveragePtr loaded;
    std::vector<Run> runs;
    std::atomic<std::uint64_t> bytes = 0;
    std::atomic<double> folded_share = 1;
    std::atomic<std::uint64_t> last_use = 0;
    std::atomic<std::uint64_t> too_large_bytes = 0;  // Of the state files that did not fit.
  };

  std::shared_ptr<Entry> entry_for(const Table& table, const View& view);
  void load(Entry& entry, const CoveragePtr& coverage, const View& view, const Cancellation& cancellation);
  void evict_for(const Entry& kept);

  Store& store_;
  std::uint64_t budget_;
  std::mutex mutex_;
  std::map<std::pair<std::string, std::string>, std::shared_ptr<Entry>> entries_;  // By table and fingerprint.
  std::atomic<std::uint64_t> uses_ = 0;
  std::atomic<std::uint64_t> evictions_ = 0;
};

}  // namespace precis::tables
