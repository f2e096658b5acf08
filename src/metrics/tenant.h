#pragma once

#include <absl/functional/function_ref.h>
#include <boost/unordered/unordered_flat_map.hpp>

#include <functional>
#include <memory>
#include <mutex>

#include "metrics/feed.h"
#include "metrics/tracked_query.h"

namespace precis::metrics {

// Something that could go to free memory. What has the least worth goes first.
struct Evictable {
  double worth;
  std::function<void()> evict;
};

// What a byte saves for each second that it is held, taking the time since its last use for the time to its next.
double worth(double rebuild_cost_per_byte, Instant used_at);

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

  using MakeQuery = absl::FunctionRef<std::shared_ptr<TrackedQuery>()>;
  // Makes it if it is new, or was compiled for another profile.
  std::shared_ptr<TrackedQuery> query(const QueryRequest& request, const Profile& profile, MakeQuery make);
  std::vector<std::shared_ptr<TrackedQuery>> queries();
  // Links the queries that arrive together.
  void note_arrival(const std::shared_ptr<TrackedQuery>& query);
  void note_reply();

  std::shared_ptr<Feed> find_feed(const std::string& key);
  std::shared_ptr<Feed> feed(const std::string& key, const promql::Matchers& matchers);

  using MakeDerived = absl::FunctionRef<std::shared_ptr<Derived>()>;
  // State that `make` gives the first time, and that hears of changes to these feeds from then on.
  std::shared_ptr<Derived> derived(std::string key, std::span<const std::shared_ptr<Feed>> feeds, MakeDerived make);

  // Drops what was read of this span, and all that was made from it.
  void forget(Interval span);
  // Their state stays, and is found again when they are next asked.
  void forget_queries();

  // Drops what no query has wanted for a while. Says whether anything is left.
  bool sweep();
  void list_evictable(std::vector<Evictable>& list);

 private:
  struct DerivedEntry {
    std::shared_ptr<Derived> state;
    std::vector<std::weak_ptr<Feed>> feeds;
  };

  std::vector<std::pair<std::string, std::shared_ptr<Feed>>> all_feeds();
  void drop_feed(const std::string& key);

  const Settings& settings_;
  Meters& meters_;
  Share memory_;

  std::mutex mutex_;
  boost::unordered_flat_map<std::pair<std::string, promql::Setting>, std::shared_ptr<TrackedQuery>> queries_;
  boost::unordered_flat_map<std::string, std::shared_ptr<Feed>> feeds_;
  boost::unordered_flat_map<std::string, DerivedEntry> derived_;
  std::weak_ptr<TrackedQuery> last_query_;
  Instant last_activity_;
};

}  // namespace precis::metrics
