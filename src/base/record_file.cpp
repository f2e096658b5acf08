#include "base/record_file.h"

#include <crc32c/crc32c.h>
#include <fcntl.h>
#include <fmt/format.h>

#include "base/archive.h"

namespace precis {
namespace {

struct Frame {
  std::uint32_t length;
  std::uint32_t length_checksum;
  std::uint32_t checksum;
};

std::uint32_t checksum_of(std::string_view bytes) { return crc32c::Crc32c(bytes.data(), bytes.size()); }
std::uint32_t checksum_of(std::uint32_t length) {
  return checksum_of({reinterpret_cast<const char*>(&length), sizeof length});
}

std::string heading_of(FileFormat format) { return fmt::format("{}, version {}", format.name, format.version); }

void check(const std::error_code& error, std::string_view action, const Path& path) {
  if (error) fail(ErrorCode::Unavailable, fmt::format("cannot {} {}: {}", action, path.string(), error.message()));
}

}  // namespace

std::string framed(std::string_view record) {
  const auto length = static_cast<std::uint32_t>(record.size());
  const Frame frame{length, checksum_of(length), checksum_of(record)};
  return std::string(reinterpret_cast<const char*>(&frame), sizeof frame).append(record);
}

File replace_record_file(const Path& path, FileFormat format, absl::FunctionRef<void(ArchiveWriter&)> save) {
  const ScratchFile scratch(path.string() + ".new");
  File file(scratch.path(), O_WRONLY | O_CREAT | O_TRUNC);
  const auto append = [&](std::string_view record) { file.write(framed(record)); };
  append(heading_of(format));
  ArchiveWriter archive(append);
  save(archive);
  archive.flush();
  append("");
  file.sync();
  std::error_code error;
  std::filesystem::rename(scratch.path(), path, error);
  check(error, "replace", path);
  sync_to_disk(path.parent_path());
  return {path, O_WRONLY | O_APPEND};
}

RecordReader::RecordReader(const Path& path, FileFormat format)
    : file_(path, O_RDONLY), size_(static_cast<std::uint64_t>(file_.status().st_size)) {
  const std::string heading = next().value_or("");
  if (!heading.starts_with(format.name)) fail(ErrorCode::Corrupt, "it does not begin as such a file does");
  if (heading != heading_of(format)) {
    fail(ErrorCode::Unsupported, fmt::format("it holds {}, and this precis reads version {}", heading, format.version));
  }
}

void RecordReader::read_archive(absl::FunctionRef<void(ArchiveReader&)> load) {
  const auto piece = [this] {
    std::optional<std::string> record = next();
    if (!record) fail(ErrorCode::Corrupt, "it is cut short");
    return *std::move(record);
  };
  ArchiveReader archive(piece);
  load(archive);
  archive.finish();
}

std::optional<std::string> RecordReader::next() {
  // After a power cut, the sectors at the end of a file may never have been written.
  const auto torn_or_fail = [this](std::uint64_t end) -> std::optional<std::string> {
    constexpr std::uint64_t kSector = 512;
    const std::uint64_t from = std::max(offset_, (end - 1) / kSector * kSector);
    if (file_.read(from, size_ - from).find_first_not_of('\0') == std::string::npos) return std::nullopt;
    fail(ErrorCode::Corrupt, fmt::format("the record at byte {} does not match its checksum", offset_));
  };
  Frame frame{};
  if (file_.read(offset_, sizeof frame).copy(reinterpret_cast<char*>(&frame), sizeof frame) < sizeof frame) return {};
  if (frame.length_checksum != checksum_of(frame.length)) return torn_or_fail(offset_ + sizeof frame);
  if (offset_ + sizeof frame + frame.length > size_) return {};
  std::string record = file_.read(offset_ + sizeof frame, frame.length);
  if (frame.checksum != checksum_of(record)) return torn_or_fail(offset_ + sizeof frame + frame.length);
  offset_ += sizeof frame + frame.length;
  return record;
}

File claim_folder(const Path& folder) {
  std::error_code error;
  const Path whole = std::filesystem::absolute(folder);
  if (std::filesystem::create_directories(whole, error)) {
    std::filesystem::permissions(whole, std::filesystem::perms::owner_all, error);
    sync_to_disk(whole / "..");
    sync_to_disk(whole / "../..");
  }
  check(error, "create", folder);
  File held(folder, O_RDONLY);
  if (!held.try_lock()) fail(ErrorCode::Unavailable, "another precis is using " + folder.string());
  return held;
}

}  // namespace precis
