#pragma once

#include <atomic>
#include <functional>
#include <mutex>

#include "tables/catalog.h"
#include "tables/engine.h"
#include "tables/hot_state.h"

namespace precis::tables {

// Told how far long work has come, many times a second.
using Progress = std::function<void(const std::string& status)>;

class Cluster;

// What each piece of long work takes from its caller.
struct Job {
  Cancellation cancellation{};
  Progress progress = [](const std::string&) {};
  Cluster* cluster = nullptr;  // If set, it reads the segments that lack state.
};

// An open data folder. Safe to use from any thread.
class Store {
 public:
  // With no limit, DuckDB takes its usual share of the machine.
  Store(const Path& folder, std::optional<std::uint64_t> memory_limit, Creation creation = Creation::Now);

  Catalog& catalog() { return catalog_; }
  Engine& engine() { return engine_; }
  HotState& hot_state() { return hot_state_; }

  FileScan files_of(const TablePtr& table) const;
  FileScan files_of(const TablePtr& table, Segments segments) const;

  // The most rows that an append holds in memory, which is also the size of its segments.
  std::uint64_t batch_bytes() const { return batch_bytes_; }
  // Held while a batch is in memory.
  std::timed_mutex appending;
  // Set when files may have become garbage, and when a state file was found damaged.
  std::atomic<bool> has_garbage = false;
  std::atomic<bool> lost_state = false;

  // Deletes the garbage, unless a query or a write is under way, in which case a later call does.
  void sweep();

 private:
  Catalog catalog_;
  Engine engine_;
  HotState hot_state_;
  std::uint64_t batch_bytes_;
};

}  // namespace precis::tables
