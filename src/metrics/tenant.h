#pragma once

#include <absl/functional/function_ref.h>
#include <boost/unordered/unordered_flat_map.hpp>

#include <functional>
#include <memory>
#include <mutex>

#include "metrics/derived_store.h"
#include "metrics/feed.h"
#include "metrics/tracked_query.h"

namespace precis::metrics {

// What is left of planning an identity's queries together, once each that is tracked has its own part.
struct JointPlan {
  std::map<const planner::WorkloadQuery*, planner::QueryPlan> declared{};  // Those that have not been asked yet.
  planner::Facts facts{};
};

// All the state of one identity. Nothing in it is shared with another.
class Tenant : public std::enable_shared_from_this<Tenant> {
 public:
  Tenant(const http::Client& client, const http::Headers& identity, const Settings& settings, Meters& meters);

  Upstream upstream;
  Watch watch;
  RemoteReader reader;
  DerivedStore derived;
  std::atomic<Instant> used_at = Clock::now();
  std::atomic<bool> has_asked = false;

  struct Listing {
    std::optional<std::size_t> series;
    Instant made_at;
  };
  struct {
    std::atomic<std::shared_ptr<const JointPlan>> joint;
    std::atomic<bool> is_waiting = false;
    std::atomic<Instant> planned_at;
    std::mutex mutex;
    std::set<planner::Scan> unreadable;  // Wider scans that have failed a query.
    // Only the thread that plans in the background uses these.
    Instant paused_until;
    std::map<std::string, Listing> listings;
  } planning;

  struct {
    std::timed_mutex opening;
    std::atomic<bool> is_open = false;
    std::string file;  // Set before it is open.
    Instant saved_at;  // Only the thread that saves uses it.
  } on_disk;

  using MakeQuery = absl::FunctionRef<std::shared_ptr<TrackedQuery>()>;
  // Makes it if it is new, or was compiled for another profile.
  std::shared_ptr<TrackedQuery> query(const QueryRequest& request, const Profile& profile, MakeQuery make);
  std::vector<std::shared_ptr<TrackedQuery>> queries();
  // Links the queries that arrive together.
  void note_arrival(const std::shared_ptr<TrackedQuery>& query);
  void note_reply();

  std::shared_ptr<Feed> find_feed(const std::string& key);
  std::shared_ptr<Feed> feed(const std::string& key, const promql::Matchers& matchers);
  std::vector<std::pair<std::string, std::shared_ptr<Feed>>> all_feeds();
  void drop_feed(const std::string& key);

  // Drops what was read of this span, and all that was made from it.
  void forget(Interval span);
  // Their state stays, and is found again when they are next asked.
  void forget_queries();

  // Drops what no query has wanted for a while. Says whether anything is left.
  bool sweep();
  void list_evictable(std::vector<Evictable>& list);

 private:
  const Settings& settings_;
  Meters& meters_;
  Share memory_;

  std::mutex mutex_;
  boost::unordered_flat_map<std::pair<std::string, promql::Setting>, std::shared_ptr<TrackedQuery>> queries_;
  boost::unordered_flat_map<std::string, std::shared_ptr<Feed>> feeds_;
  std::weak_ptr<TrackedQuery> last_query_;
  Instant last_activity_;
};

}  // namespace precis::metrics
