#pragma once

#include <memory>
#include <mutex>

#include "sql/session.h"

namespace precis::sql {

inline constexpr std::size_t kMostSqlBytes = 4 << 20;
inline constexpr std::size_t kMostResultBytes = 256 << 20;

// The sessions of clients on the network, who share their kept plans. Safe to use from any thread.
class SessionPool {
 public:
  // Each new session first runs `preparation`, which is trusted.
  SessionPool(Database& database, Millis time_limit, std::string preparation = "");

  const std::string& default_zone() const { return default_zone_; }
  tables::SnapshotPtr snapshot() { return database_.store().catalog().snapshot(); }

  // Lends a session that is in this time zone.
  void use(const std::string& zone, absl::FunctionRef<void(Session&)> work);

 private:
  std::unique_ptr<Session> take();

  Database& database_;
  Millis time_limit_;
  std::string preparation_;
  std::string default_zone_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Session>> idle_;
};

}  // namespace precis::sql
