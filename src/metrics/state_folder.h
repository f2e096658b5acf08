#pragma once

#include <mutex>
#include <set>

#include "base/file.h"
#include "metrics/tenant.h"

namespace precis::metrics {

class Runner;

// Keeps each identity's state in a file, whose name is a salted, slow hash of the identity. The files only spare work:
// one that is damaged, or that cannot be written, is logged and done without.
class StateFolder {
 public:
  // Fails if the folder cannot be made, or another process uses it.
  explicit StateFolder(Runner& runner);
  StateFolder(const StateFolder&) = delete;
  StateFolder& operator=(const StateFolder&) = delete;
  ~StateFolder();

  // Call before a tenant is given any query. Only the first call does anything.
  void restore(Tenant& tenant, const Cancellation& cancellation);
  // Saves the tenants that have been used since their last save, if it is time to.
  void save_due();
  // Removes the file, so that no restart brings back what the identity was told to forget.
  void forget(const http::Headers& identity);

 private:
  Path file_of(const http::Headers& identity) const;
  void save_used();
  void remove_abandoned() const;

  Runner& runner_;
  const Path folder_;
  const File claim_;
  const std::string salt_;

  std::mutex saving_;
  Instant next_save_;

  std::mutex mutex_;
  std::set<Path> unread_;  // Files of the last run. What this run has evicted does not come back.
};

}  // namespace precis::metrics
