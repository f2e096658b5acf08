#include "standalone/journal.h"

#include <fcntl.h>
#include <fmt/format.h>

#include "base/archive.h"

namespace precis::standalone {
namespace {

constexpr FileFormat kFormat{"precis journal", 1};
// The log grows to twice the checkpoint, which bounds both the cost of checkpoints and the time of a replay.
constexpr std::uint64_t kShortestLog = 16 << 20;

}  // namespace

Journal::Journal(const Path& folder) : claim_(claim_folder(folder)), path_(folder / "journal") {}

void Journal::read(absl::FunctionRef<void(ArchiveReader&)> load, Replay replay) const {
  if (std::error_code error; !std::filesystem::exists(path_, error) && !error) return;
  const Result<void> whole = attempt([&] {
    RecordReader records(path_, kFormat);
    records.read_archive(load);
    while (std::optional<std::string> record = records.next()) {
      const auto only_piece = [&] { return std::exchange(*record, {}); };
      const auto [admission, protocol, body] =
          ArchiveReader(only_piece).take<std::tuple<Admission, metrics::WriteProtocol, std::string>>();
      replay({protocol, body}, admission);
    }
  });
  if (whole) return;
  fail(ErrorCode::Corrupt,
       fmt::format("cannot read {}: {}. It is the only copy of the pushed samples: restore it, or move "
                   "it away to start with none",
                   path_.string(), whole.error().message));
}

void Journal::checkpoint(absl::FunctionRef<void(ArchiveWriter&)> save) {
  Result<File> file = attempt([&] { return replace_record_file(path_, kFormat, save); });
  if (!file) {
    // The old log goes on if it is still the file under that name.
    const std::shared_ptr<Log> old = std::exchange(log_, nullptr);
    if (old && old->file.status().st_ino == File(path_, O_RDONLY).status().st_ino) log_ = old;
    next_checkpoint_at_ += next_checkpoint_at_ / 4;
    throw Failure(file.error());
  }
  const auto size = static_cast<std::uint64_t>(file->status().st_size);
  log_ = std::make_shared<Log>(*std::move(file), size);
  next_checkpoint_at_ = size + std::max(2 * size, kShortestLog);
}

Journal::Promise Journal::append(const metrics::WriteRequest& request, const Admission& admission) {
  std::string record;
  const auto gather = [&](std::string_view piece) { record += piece; };
  ArchiveWriter archive(gather);
  archive(admission, request.protocol, request.compressed);
  archive.flush();
  record = framed(record);
  if (const Result<void> written = attempt([&] { log_->file.write(record); }); !written) {
    if (!attempt([&] { log_->file.truncate(log_->written); })) log_->has_failed = true;
    throw Failure(written.error());
  }
  return {log_, log_->written += record.size()};
}

void Journal::Promise::keep() const {
  const std::scoped_lock lock(log->syncing);
  if (log->synced >= end) return;
  // The kernel reports a lost write once, and a second sync would succeed.
  if (log->has_failed) fail(ErrorCode::Unavailable, "an earlier write to the journal has failed");
  const std::uint64_t written = log->written;
  if (const Result<void> synced = attempt([&] { log->file.sync(); }); !synced) {
    log->has_failed = true;
    throw Failure(synced.error());
  }
  log->synced = written;
}

}  // namespace precis::standalone
