#pragma once

#include <absl/functional/function_ref.h>

#include <atomic>
#include <memory>
#include <mutex>

#include "base/record_file.h"
#include "standalone/receiver.h"

namespace precis::standalone {

// One file: a checkpoint of all the state, and then each request that has been taken since, as it was sent.
// The caller keeps its calls apart, but for `Promise::keep`.
class Journal {
 public:
  // Fails if another process uses the folder.
  explicit Journal(const Path& folder);

  using Replay = absl::FunctionRef<void(const metrics::WriteRequest&, const Admission&)>;
  // Does nothing if there is no file yet. Fails on any damage, since the file is the only copy.
  void read(absl::FunctionRef<void(ArchiveReader&)> load, Replay replay) const;

  // False at first, and after a failure that leaves the file in doubt. Then only a checkpoint can go on.
  bool can_append() const { return log_ && !log_->has_failed; }
  bool is_long() const { return log_->written > next_checkpoint_at_; }
  void close() { log_ = nullptr; }
  void checkpoint(absl::FunctionRef<void(ArchiveWriter&)> save);

 private:
  struct Log {
    File file;
    std::atomic<std::uint64_t> written;
    std::atomic<bool> has_failed = false;
    std::mutex syncing{};
    std::uint64_t synced = 0;
  };

 public:
  struct Promise {
    // Returns once the request is durable. Requests that wait together share one sync.
    void keep() const;

    std::shared_ptr<Log> log;
    std::uint64_t end;
  };
  // Appends all of it or nothing.
  Promise append(const metrics::WriteRequest& request, const Admission& admission);

 private:
  const File claim_;
  const Path path_;
  std::shared_ptr<Log> log_;
  std::uint64_t next_checkpoint_at_ = 0;
};

}  // namespace precis::standalone
