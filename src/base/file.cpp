#include "base/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "base/error.h"

namespace precis {

File::File(Path path, int flags) : path_(std::move(path)), descriptor_(::open(path_.c_str(), flags | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) fail_to("open");
}

File::File(File&& other) noexcept : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}

File& File::operator=(File&& other) noexcept {
  std::swap(path_, other.path_);
  std::swap(descriptor_, other.descriptor_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

struct stat File::status() const {
  struct stat found{};
  if (::fstat(descriptor_, &found) != 0) fail_to("inspect");
  return found;
}

std::string File::read(std::uint64_t offset, std::size_t bytes) const {
  std::string text(bytes, '\0');
  std::size_t filled = 0;
  while (filled < bytes) {
    const ssize_t got = ::pread(descriptor_, text.data() + filled, bytes - filled, static_cast<off_t>(offset + filled));
    if (got == 0) break;
    if (got > 0) filled += static_cast<std::size_t>(got);
    if (got < 0 && errno != EINTR) fail_to("read");
  }
  text.resize(filled);
  return text;
}

void File::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t put = ::write(descriptor_, bytes.data(), bytes.size());
    if (put > 0) bytes.remove_prefix(static_cast<std::size_t>(put));
    if (put < 0 && errno != EINTR) fail_to("write");
  }
}

void File::truncate(std::uint64_t size) {
  if (::ftruncate(descriptor_, static_cast<off_t>(size)) != 0) fail_to("truncate");
}

void File::sync() {
  if (::fsync(descriptor_) != 0) fail_to("sync");
}

void File::lock_shared() { flock(LOCK_SH); }
void File::lock() { flock(LOCK_EX); }
bool File::try_lock() { return flock(LOCK_EX | LOCK_NB); }

bool File::flock(int operation) {
  while (::flock(descriptor_, operation) != 0) {
    if (errno == EWOULDBLOCK) return false;
    if (errno != EINTR) fail_to("lock");
  }
  return true;
}

void File::fail_to(std::string_view action) const {
  const std::string reason = std::generic_category().message(errno);
  fail(ErrorCode::Unavailable, "cannot " + std::string(action) + " " + path_.string() + ": " + reason);
}

void sync_to_disk(const Path& path) { File(path, O_RDONLY).sync(); }

ScratchFile::~ScratchFile() {
  if (!kept_) ::unlink(path_.c_str());
}

}  // namespace precis
