#pragma once

#include <absl/functional/function_ref.h>

#include <atomic>
#include <mutex>
#include <optional>

#include "base/file.h"
#include "tables/schema.h"

namespace precis::tables {

struct StateChange {
  std::string segment;
  std::string view;
  std::optional<StateFile> state;  // Unset: the segment is no longer covered.
};

// State of a segment or a view that the table lacks is left out.
void change_states(Table& table, const std::vector<StateChange>& changes);

// One atomic change to one table. State of a segment or view that is gone by then is left out.
struct Edit {
  std::string table;
  bool dropped = false;
  std::optional<Schema> schema{};
  std::optional<std::vector<View>> views{};
  std::vector<std::string> removed{};
  std::vector<Segment> added{};  // In the place of the first removed one, or else at the end.
  std::vector<StateChange> states{};
};

// When a data folder that does not exist is made.
enum class Creation : std::uint8_t { Now, WithFirstTable };

// The tables of a data folder, as a log of checksummed edits. Any number of threads and processes may share it.
class Catalog {
 public:
  // While one is held, no file is deleted that a later snapshot names, or that its holder writes.
  using Lease = std::optional<File>;

  // Fails if the log is damaged or of another version.
  Catalog(const Path& folder, Creation creation);

  // Until then it has no tables.
  bool exists() const { return exists_; }
  void create_if_missing();

  Lease lease();
  // With every commit so far, by any process. It is the same object until there is another.
  SnapshotPtr snapshot();
  // `decide` sees the newest snapshot, and no other commit comes between. Its edit is durable on return.
  void commit(absl::FunctionRef<std::optional<Edit>(const Snapshot&)> decide);

  // Deletes the files that a crash, a drop or a compaction left behind. False if a lease was in the way.
  bool collect_garbage();

  const Path& folder() const { return folder_; }
  Path segment_folder() const { return folder_ / "segments"; }
  Path state_folder() const { return folder_ / "state"; }
  Path scratch_folder() const { return folder_ / "scratch"; }
  Path path_of(const Table& table, const Segment& segment) const;

 private:
  File lock_for_writing() const;
  void create();
  void catch_up();
  void replace_log(const Snapshot& snapshot) const;
  std::vector<Path> unreferenced_files();

  Path folder_;
  Path log_path_;
  std::atomic<bool> exists_ = false;
  std::mutex mutex_;
  std::optional<File> log_;
  ino_t log_inode_ = 0;
  std::uint64_t read_bytes_ = 0;
  std::uint64_t compact_bytes_ = 0;  // The log's size when it was last written anew.
  SnapshotPtr snapshot_ = std::make_shared<Snapshot>();
};

}  // namespace precis::tables
