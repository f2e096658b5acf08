#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace precis {

using Path = std::filesystem::path;

// An open file or folder. Each call fails with a message that names it and the system's reason.
class File {
 public:
  // `flags` are those of open(2).
  File(Path path, int flags);
  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  struct stat status() const;
  // Fewer bytes only at the end of the file.
  std::string read(std::uint64_t offset, std::size_t bytes) const;
  void write(std::string_view bytes);
  void truncate(std::uint64_t size);
  void sync();

  // Locks are held until the file is closed, against other threads as much as other processes.
  void lock_shared();
  void lock();
  bool try_lock();

 private:
  [[noreturn]] void fail_to(std::string_view action) const;
  bool flock(int operation);

  Path path_;
  int descriptor_;
};

// Makes a file's contents, or a folder's names, survive a power cut.
void sync_to_disk(const Path& path);

// Removes its file at the end of its life, unless it was kept.
class ScratchFile {
 public:
  explicit ScratchFile(Path path) : path_(std::move(path)) {}
  ScratchFile(const ScratchFile&) = delete;
  ScratchFile& operator=(const ScratchFile&) = delete;
  ~ScratchFile();

  const Path& path() const { return path_; }
  void keep() { kept_ = true; }

 private:
  Path path_;
  bool kept_ = false;
};

}  // namespace precis
