#include "tables/catalog.h"

#include <absl/strings/ascii.h>
#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "tables/log_record.h"

namespace precis::tables {
namespace {

namespace fs = std::filesystem;

// The log is written anew once it has doubled, so each edit pays for that a constant number of times.
constexpr std::uint64_t kLeastRewrittenBytes = 128 << 10;

SegmentPtr with_live_states(const Table& table, Segment segment) {
  std::erase_if(segment.states, [&](const auto& state) {
    return !std::ranges::contains(table.views, state.first, &View::fingerprint);
  });
  return std::make_shared<Segment>(std::move(segment));
}

// Applies edits to copies of the tables that they touch, so that the snapshot before stays as it was.
class Draft {
 public:
  explicit Draft(Snapshot before) : snapshot_(std::move(before)) {}

  void apply(Edit edit) {
    const std::string key = absl::AsciiStrToLower(edit.table);
    if (edit.dropped) {
      snapshot_.tables.erase(key);
      changed_.erase(key);
      return;
    }
    auto [entry, first_change] = changed_.try_emplace(key, Table{edit.table});
    Table& table = entry->second;
    if (const TablePtr before = snapshot_.find(key); before && first_change) table = *before;
    if (edit.schema) table.schema = *std::move(edit.schema);
    replace_segments(table, edit);
    change_states(table, edit.states);
    if (edit.views) {
      table.views = *std::move(edit.views);
      for (SegmentPtr& segment : table.segments) segment = with_live_states(table, *segment);
    }
  }

  SnapshotPtr finish() && {
    for (auto& [key, table] : changed_) {
      table.rows = 0;
      for (const SegmentPtr& segment : table.segments) table.rows += segment->rows;
      snapshot_.tables[key] = std::make_shared<Table>(std::move(table));
    }
    return std::make_shared<Snapshot>(std::move(snapshot_));
  }

 private:
  static void replace_segments(Table& table, Edit& edit) {
    auto place = std::ssize(table.segments);
    if (!edit.removed.empty()) {
      const std::unordered_set<std::string_view> removed(edit.removed.begin(), edit.removed.end());
      const auto is_removed = [&](const SegmentPtr& segment) { return removed.contains(segment->id); };
      place = std::ranges::find_if(table.segments, is_removed) - table.segments.begin();
      std::erase_if(table.segments, is_removed);
    }
    Segments added;
    for (Segment& segment : edit.added) added.push_back(with_live_states(table, std::move(segment)));
    table.segments.insert(table.segments.begin() + place, added.begin(), added.end());
  }

  Snapshot snapshot_;
  std::map<std::string, Table> changed_;
};

// Says whether it is new.
bool make_folder(const Path& folder) {
  std::error_code error;
  const bool made = fs::create_directories(folder, error);
  if (error) fail(ErrorCode::Unavailable, fmt::format("cannot create {}: {}", folder.string(), error.message()));
  return made;
}

}  // namespace

void change_states(Table& table, const std::vector<StateChange>& changes) {
  if (changes.empty()) return;
  std::unordered_map<std::string_view, std::vector<const StateChange*>> by_segment;
  for (const StateChange& change : changes) by_segment[change.segment].push_back(&change);
  for (SegmentPtr& segment : table.segments) {
    const auto found = by_segment.find(segment->id);
    if (found == by_segment.end()) continue;
    Segment changed = *segment;
    for (const StateChange* change : found->second) {
      changed.states.erase(change->view);
      if (change->state) changed.states[change->view] = *change->state;
    }
    segment = with_live_states(table, std::move(changed));
  }
}

Catalog::Catalog(const Path& folder, Creation creation)
    : folder_(fs::absolute(folder)), log_path_(folder_ / "catalog.log") {
  // What is left of a data folder must be refused, and not taken for none.
  if (creation == Creation::Now || fs::exists(log_path_) || fs::exists(segment_folder())) create_if_missing();
  snapshot();
}

void Catalog::create_if_missing() {
  if (!exists_ && !fs::exists(log_path_)) create();
  exists_ = true;
}

void Catalog::create() {
  if (make_folder(folder_)) fs::permissions(folder_, fs::perms::owner_all);
  make_folder(segment_folder());
  const File writing = lock_for_writing();
  if (fs::exists(log_path_)) return;
  for (const Path& own : {segment_folder(), state_folder(), scratch_folder()}) {
    make_folder(own);
    // With an empty catalog these files would count as garbage.
    if (!fs::is_empty(own)) {
      fail(ErrorCode::Corrupt,
           fmt::format("{} is missing, but {} holds files: restore the catalog, or use another folder",
                       log_path_.string(), own.string()));
    }
  }
  replace_log({});
  sync_to_disk(folder_ / "..");
}

Catalog::Lease Catalog::lease() {
  if (!exists_ && !fs::exists(log_path_)) return std::nullopt;
  exists_ = true;
  File held(folder_, O_RDONLY);
  held.lock_shared();
  return held;
}

File Catalog::lock_for_writing() const {
  File held(segment_folder(), O_RDONLY);
  held.lock();
  return held;
}

SnapshotPtr Catalog::snapshot() {
  const std::scoped_lock lock(mutex_);
  if (exists_) catch_up();
  return snapshot_;
}

void Catalog::catch_up() try {
  struct stat status{};
  // The old log stays open, so a new one cannot have its inode.
  if (::stat(log_path_.c_str(), &status) != 0 || status.st_ino != log_inode_ || !log_) {
    log_.emplace(log_path_, O_RDONLY);
    status = log_->status();
    log_inode_ = status.st_ino;
    read_bytes_ = 0;
  }
  const auto size = static_cast<std::uint64_t>(status.st_size);
  if (size < read_bytes_) read_bytes_ = 0;
  if (size == read_bytes_ && size != 0) return;

  const std::string text = log_->read(read_bytes_, size - read_bytes_);
  // A last line with no end is a commit that is under way, or that a crash cut short.
  std::string_view lines = std::string_view(text).substr(0, text.rfind('\n') + 1);
  const std::size_t whole_bytes = lines.size();
  if (whole_bytes == 0 && read_bytes_ != 0) return;
  const auto next_line = [&] {
    const std::string_view line = lines.substr(0, lines.find('\n'));
    lines.remove_prefix(std::min(line.size() + 1, lines.size()));
    return line;
  };
  if (read_bytes_ == 0) {
    compact_bytes_ = decode_heading(next_line());
    if (lines.size() < compact_bytes_) fail(ErrorCode::Corrupt, "it is cut short");
  }
  Draft draft(read_bytes_ == 0 ? Snapshot{} : *snapshot_);
  while (!lines.empty()) draft.apply(decode_edit(next_line()));
  snapshot_ = std::move(draft).finish();
  read_bytes_ += whole_bytes;
} catch (const Failure& failure) {
  if (failure.error.code == ErrorCode::Unavailable) throw;
  fail(ErrorCode::Corrupt, fmt::format("cannot use {}: {}", log_path_.string(), failure.what()));
}

void Catalog::commit(absl::FunctionRef<std::optional<Edit>(const Snapshot&)> decide) {
  const File writing = lock_for_writing();
  const SnapshotPtr newest = snapshot();
  const std::optional<Edit> edit = decide(*newest);
  if (!edit) return;

  std::unique_lock lock(mutex_);
  if (read_bytes_ > std::max(2 * compact_bytes_, kLeastRewrittenBytes)) {
    replace_log(*newest);
    catch_up();
  }
  const std::uint64_t end = read_bytes_;
  lock.unlock();
  File log(log_path_, O_WRONLY | O_APPEND);
  log.truncate(end);
  log.write(encode_edit(*edit));
  log.sync();
}

void Catalog::replace_log(const Snapshot& snapshot) const {
  std::string edits;
  for (const auto& [key, table] : snapshot.tables) {
    edits += encode_edit({.table = table->name, .schema = table->schema, .views = table->views});
    Edit segments{table->name};
    for (const SegmentPtr& segment : table->segments) segments.added.push_back(*segment);
    edits += encode_edit(segments);
  }
  const Path draft_path = folder_ / "catalog.new";
  File draft(draft_path, O_WRONLY | O_CREAT | O_TRUNC);
  draft.write(encode_heading(edits.size()) + edits);
  draft.sync();
  fs::rename(draft_path, log_path_);
  sync_to_disk(folder_);
}

Path Catalog::path_of(const Table& table, const Segment& segment) const {
  return (table.schema.attached() ? Path(table.schema.attached_folder) : segment_folder()) / segment.name;
}

bool Catalog::collect_garbage() {
  if (!exists_) return true;
  std::vector<Path> garbage;
  {
    // With no lease out, nobody reads an older snapshot and nobody is about to commit a file.
    File alone(folder_, O_RDONLY);
    if (!alone.try_lock()) return false;
    garbage = unreferenced_files();
  }
  std::error_code ignored;
  for (const Path& path : garbage) fs::remove_all(path, ignored);
  return true;
}

std::vector<Path> Catalog::unreferenced_files() {
  const SnapshotPtr newest = snapshot();
  std::unordered_set<std::string_view> live;
  for (const auto& [key, table] : newest->tables) {
    for (const SegmentPtr& segment : table->segments) {
      live.insert(segment->name);
      for (const auto& [view, state] : segment->states) live.insert(state.name);
    }
  }
  // A folder holds what another process's DuckDB has spilled, which may outlast its leases.
  const auto abandoned = fs::file_time_type::clock::now() - std::chrono::days(1);
  std::vector<Path> garbage;
  for (const Path& own : {segment_folder(), state_folder(), scratch_folder()}) {
    for (const fs::directory_entry& entry : fs::directory_iterator(own)) {
      std::error_code gone;
      const bool in_use = entry.is_directory(gone) ? own != scratch_folder() || entry.last_write_time(gone) > abandoned
                                                   : live.contains(entry.path().filename().native());
      if (!in_use) garbage.push_back(entry.path());
    }
  }
  return garbage;
}

}  // namespace precis::tables
