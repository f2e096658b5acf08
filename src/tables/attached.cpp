#include "tables/attached.h"

#include <absl/strings/match.h>
#include <fmt/format.h>

#include <algorithm>
#include <thread>
#include <unordered_set>

#include "tables/segment.h"
#include "tables/sql_text.h"

namespace precis::tables {
namespace {

namespace fs = std::filesystem;

// The time of the last change of any kind, unlike that of the last write, is one that no writer can set.
std::optional<Segment> identify(const Path& path, const std::string& name) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) {
    if (errno == ENOENT) return std::nullopt;
    fail(ErrorCode::Unavailable,
         fmt::format("cannot inspect {}: {}", path.string(), std::generic_category().message(errno)));
  }
  const std::string identity = fmt::format("{} {} {}.{} {}.{} {}", status.st_ino, status.st_size, status.st_mtim.tv_sec,
                                           status.st_mtim.tv_nsec, status.st_ctim.tv_sec, status.st_ctim.tv_nsec, name);
  return Segment{.id = fingerprint_of(identity), .name = name, .bytes = static_cast<std::uint64_t>(status.st_size)};
}

void list_into(std::vector<Segment>& found, const Path& folder, const std::string& prefix) {
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    // Writers keep their work in progress under such names.
    if (name.starts_with('.') || (name.starts_with('_') && !name.contains('='))) continue;
    std::error_code gone;
    if (entry->is_directory(gone)) {
      list_into(found, entry->path(), prefix + name + '/');
    } else if (absl::EndsWithIgnoreCase(name, ".parquet")) {
      if (std::optional<Segment> file = identify(entry->path(), prefix + name)) found.push_back(*std::move(file));
    }
  }
  if (error && (prefix.empty() || error != std::errc::no_such_file_or_directory)) {
    fail(ErrorCode::Unavailable, fmt::format("cannot list {}: {}", folder.string(), error.message()));
  }
}

std::vector<std::string> partitions_in(const Path& file) {
  std::vector<std::string> keys;
  for (const Path& part : file.parent_path()) {
    const std::string& name = part.native();
    if (std::ranges::count(name, '=') == 1 && !name.starts_with('=')) keys.push_back(name.substr(0, name.find('=')));
  }
  std::ranges::sort(keys);
  return keys;
}

Schema schema_of(Connection& connection, const std::string& folder, const std::vector<Segment>& files) {
  const Path first = Path(folder) / files.front().name;
  Schema schema{{}, folder, partitions_in(first)};
  std::vector<std::string> quoted;
  for (const Segment& file : files) {
    const Path path = Path(folder) / file.name;
    if (partitions_in(path) != schema.partitions) {
      fail(ErrorCode::InvalidArgument,
           fmt::format("{} and {} are not partitioned by the same columns", first.string(), path.string()));
    }
    quoted.push_back(quoted_path(path));
  }
  schema.columns =
      connection.describe(fmt::format("FROM read_parquet([{}], union_by_name = true, hive_partitioning = {})",
                                      join(quoted), !schema.partitions.empty()));
  std::erase_if(schema.partitions, [&](const std::string& key) {
    return std::ranges::none_of(schema.columns, [&](const Column& column) { return same_name(column.name, key); });
  });
  return schema;
}

// Nothing if the folder is as the table describes it.
std::optional<Edit> changes_in_folder(Store& store, const Table& table, const Cancellation& cancellation) {
  const std::string& folder = table.schema.attached_folder;
  std::vector<Segment> files;
  list_into(files, folder, "");
  std::unordered_set<std::string_view> missing;
  for (const SegmentPtr& segment : table.segments) missing.insert(segment->id);
  Edit edit{table.name};
  for (const Segment& file : files) {
    if (missing.erase(file.id) == 0) edit.added.push_back(file);
  }
  edit.removed.assign(missing.begin(), missing.end());
  if (edit.added.empty() && edit.removed.empty()) return std::nullopt;
  if (files.empty()) return edit;

  std::ranges::sort(files, {}, &Segment::name);
  std::ranges::sort(edit.added, {}, &Segment::name);
  Connection connection(store.engine(), cancellation);
  // More files of the same kind are the usual change, and need no look at the others.
  const bool more_of_the_same =
      edit.removed.empty() && !table.segments.empty() && schema_of(connection, folder, edit.added) == table.schema;
  edit.schema = more_of_the_same ? table.schema : schema_of(connection, folder, files);
  std::vector<Path> paths;
  for (const Segment& file : edit.added) paths.push_back(Path(folder) / file.name);
  if (!paths.empty()) read_footers(connection, edit.schema->columns, paths, edit.added);
  return edit;
}

}  // namespace

TablePtr attach(Store& store, const std::string& table, const Path& folder, const Job& job) {
  check_name(table);
  std::error_code error;
  const std::string place = fs::canonical(folder, error);
  if (error) fail(ErrorCode::Unavailable, fmt::format("cannot attach {}: {}", folder.string(), error.message()));
  const std::string own = fs::canonical(store.catalog().folder()).string() + '/';
  const bool hidden =
      own.find("/.", place.size()) != std::string::npos || own.find("/_", place.size()) != std::string::npos;
  if ((own.starts_with(place + '/') && !hidden) || (place + '/').starts_with(own + "segments/") ||
      (place + '/').starts_with(own + "state/") || (place + '/').starts_with(own + "scratch/")) {
    fail(ErrorCode::InvalidArgument,
         fmt::format("{} would take in precis's own files; use a data folder outside it", place));
  }

  job.progress(fmt::format("{}: reading the files' footers", table));
  if (!store.catalog().snapshot()->find(table)) {
    const std::optional<Edit> edit = changes_in_folder(store, {table, {{}, place}}, job.cancellation);
    if (!edit)
      fail(ErrorCode::InvalidArgument, fmt::format("{} holds no .parquet file to take the columns from", place));
    store.catalog().commit([&](const Snapshot& now) { return now.find(table) ? std::nullopt : edit; });
  }
  const TablePtr attached = store.catalog().snapshot()->table(table);
  if (attached->schema.attached_folder != place) {
    fail(ErrorCode::InvalidArgument, fmt::format("there is already another table {}; drop it first", attached->name));
  }
  return follow_folder(store, attached, job.cancellation);
}

TablePtr follow_folder(Store& store, TablePtr table, const Cancellation& cancellation) {
  constexpr int kTries = 5;
  for (int failures = 0; table->schema.attached();) {
    cancellation.check();
    const Result<std::optional<Edit>> edit = attempt([&] { return changes_in_folder(store, *table, cancellation); });
    if (!edit) {
      // A file may have gone since the listing, or be nearly written.
      if (++failures == kTries) throw Failure(edit.error());
      std::this_thread::sleep_for(std::chrono::milliseconds(5 << failures));
      continue;
    }
    if (!*edit) break;
    bool committed = false;
    store.catalog().commit([&](const Snapshot& now) {
      committed = now.find(table->name) == table;
      return committed ? *edit : std::nullopt;
    });
    if (!(*edit)->removed.empty()) store.has_garbage = true;
    table = store.catalog().snapshot()->table(table->name);
    if (committed) break;
  }
  return table;
}

bool is_unchanged(const Table& table, const Segment& segment) {
  if (!table.schema.attached()) return true;
  const std::optional<Segment> now = identify(Path(table.schema.attached_folder) / segment.name, segment.name);
  return now && now->id == segment.id;
}

void let_settle(const Table& table, const Segment& segment) {
  using namespace std::chrono;
  struct stat status{};
  if (!table.schema.attached() || ::stat((Path(table.schema.attached_folder) / segment.name).c_str(), &status) != 0)
    return;
  const nanoseconds tick = status.st_ctim.tv_nsec == 0 ? milliseconds(2000) : milliseconds(20);
  const nanoseconds changed = std::chrono::seconds(status.st_ctim.tv_sec) + nanoseconds(status.st_ctim.tv_nsec);
  std::this_thread::sleep_for(std::min<nanoseconds>(changed + tick - system_clock::now().time_since_epoch(), tick));
}

}  // namespace precis::tables
