#pragma once

#include <absl/functional/function_ref.h>

#include <optional>

#include "base/file.h"

// A file of records, each with checksums of its length and of its bytes. The first names the format and its version.
// An archive follows, ended by an empty record. A log goes on with more records after that.
namespace precis {

class ArchiveReader;
class ArchiveWriter;

struct FileFormat {
  std::string_view name;
  unsigned version;
};

std::string framed(std::string_view record);

// Puts a new file in place, whole and durable, and returns it open for appending. After a failure the path holds the
// old file or the new one.
File replace_record_file(const Path& path, FileFormat format, absl::FunctionRef<void(ArchiveWriter&)> save);

// Each call fails as corrupt on damage.
class RecordReader {
 public:
  // Fails as unsupported for another version.
  RecordReader(const Path& path, FileFormat format);

  void read_archive(absl::FunctionRef<void(ArchiveReader&)> load);
  // Nothing at the end, or at a last record whose writing was interrupted.
  std::optional<std::string> next();

 private:
  File file_;
  std::uint64_t size_;
  std::uint64_t offset_ = 0;
};

// Creates a folder that only its owner can read, and holds it against other processes for as long as the result lives.
File claim_folder(const Path& folder);

}  // namespace precis
