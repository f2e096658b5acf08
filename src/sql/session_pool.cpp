#include "sql/session_pool.h"

namespace precis::sql {
namespace {

constexpr std::size_t kMostIdleSessions = 16;

}  // namespace

SessionPool::SessionPool(Database& database, Millis time_limit, std::string preparation)
    : database_(database),
      time_limit_(time_limit),
      preparation_(std::move(preparation)),
      default_zone_(tables::Connection(database.store().engine()).zone()) {}

std::unique_ptr<Session> SessionPool::take() {
  if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
    std::unique_ptr<Session> latest = std::move(idle_.back());
    idle_.pop_back();
    return latest;
  }
  auto session = std::make_unique<Session>(database_, Trust::Remote, time_limit_);
  if (!preparation_.empty()) session->prepare(preparation_);
  return session;
}

void SessionPool::use(const std::string& zone, absl::FunctionRef<void(Session&)> work) {
  std::unique_ptr<Session> session = take();
  const Result<void> done = attempt([&] {
    session->set_zone(zone);
    work(*session);
  });
  if (const std::scoped_lock lock(mutex_); idle_.size() < kMostIdleSessions) idle_.push_back(std::move(session));
  if (!done) throw Failure(done.error());
}

}  // namespace precis::sql
