#include "metrics/tenant.h"

#include <algorithm>
#include <ranges>

namespace precis::metrics {
namespace {

// A query that begins this soon after another began or ended belongs to the same refresh.
constexpr auto kSameRefresh = std::chrono::milliseconds(200);

// What a byte of each saves, in proportion. Raw history saves little once its steps and panes are built, and a feed
// takes all its derived state with it.
constexpr double kHistoryCost = 0.001;
constexpr double kFeedCost = 40;

}  // namespace

Tenant::Tenant(const http::Client& client, const http::Headers& identity, const Settings& settings, Meters& meters)
    : upstream(client, identity),
      watch(upstream, settings, meters),
      reader(upstream, settings.memory_limit, meters, settings.max_series),
      settings_(settings),
      meters_(meters),
      memory_(meters, Holding::Queries) {
  std::size_t bytes = sizeof *this + sizeof(Profile) + 2048;
  for (const auto& [name, value] : identity) bytes += 2 * (name.size() + value.size());
  memory_.set(bytes);
}

std::shared_ptr<TrackedQuery> Tenant::query(const QueryRequest& request, const Profile& profile, MakeQuery make) {
  auto key = std::pair(request.query, request.setting());
  const auto usable = [&](const auto& query) { return query && query->compiled->profile.get() == &profile; };
  std::unique_lock lock(mutex_);
  if (const auto found = queries_.find(key); found != queries_.end() && usable(found->second)) return found->second;
  lock.unlock();
  std::shared_ptr<TrackedQuery> made = make();
  lock.lock();
  std::shared_ptr<TrackedQuery>& entry = queries_[std::move(key)];
  if (!usable(entry)) entry = std::move(made);
  return entry;
}

std::vector<std::shared_ptr<TrackedQuery>> Tenant::queries() {
  const std::scoped_lock lock(mutex_);
  return queries_ | std::views::values | std::ranges::to<std::vector>();
}

void Tenant::note_arrival(const std::shared_ptr<TrackedQuery>& query) {
  const std::scoped_lock lock(mutex_);
  const bool together = Clock::now() < std::exchange(last_activity_, Clock::now()) + kSameRefresh;
  if (const auto previous = std::exchange(last_query_, query).lock(); previous && previous != query) {
    previous->with_state([&](TrackedQuery::State& state) { state.successor = together ? query : nullptr; });
  }
}

void Tenant::note_reply() {
  const std::scoped_lock lock(mutex_);
  last_activity_ = Clock::now();
}

std::shared_ptr<Feed> Tenant::find_feed(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  const auto found = feeds_.find(key);
  return found == feeds_.end() ? nullptr : found->second;
}

std::shared_ptr<Feed> Tenant::feed(const std::string& key, const promql::Matchers& matchers) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<Feed>& feed = feeds_[key];
  if (!feed) feed = std::make_shared<Feed>(matchers, reader, settings_, meters_);
  return feed;
}

std::vector<std::pair<std::string, std::shared_ptr<Feed>>> Tenant::all_feeds() {
  const std::scoped_lock lock(mutex_);
  return {feeds_.begin(), feeds_.end()};
}

void Tenant::drop_feed(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  feeds_.erase(key);
}

void Tenant::forget(Interval span) {
  const std::vector<DerivedStore::Entry> entries = derived.entries();
  if (span == kAllTime) {
    derived.clear();
    const std::scoped_lock lock(mutex_);
    feeds_.clear();
  }
  for (const auto& [key, feed] : all_feeds()) feed->forget(span);
  for (const DerivedStore::Entry& entry : entries) {
    if (entry.sources.empty()) entry.state->invalidate({.feed = 0, .times = span});
  }
}

void Tenant::forget_queries() {
  planning.joint = nullptr;
  const std::scoped_lock lock(mutex_);
  queries_.clear();
}

bool Tenant::sweep() {
  for (const auto& [key, feed] : all_feeds()) {
    if (const Result<bool> wanted = attempt([&] { return feed->sweep(); }); !wanted.value_or(false)) drop_feed(key);
  }
  const std::scoped_lock lock(mutex_);
  erase_if(queries_,
           [](const auto& entry) { return Clock::now() > entry.second->used_at.load() + entry.second->patience(); });
  Clock::duration patience = TrackedQuery::kLeastPatience;
  for (const auto& [key, query] : queries_) patience = std::max(patience, query->patience());
  return derived.sweep(patience) || !queries_.empty() || !feeds_.empty();
}

void Tenant::list_evictable(std::vector<Evictable>& list) {
  for (const auto& [key, feed] : all_feeds()) {
    if (feed->holds_history()) {
      list.push_back({worth(kHistoryCost, feed->history_used_at), [this, key, weak = std::weak_ptr(feed)] {
                        const auto alive = weak.lock();
                        if (alive && !attempt([&] { alive->release_history(); })) drop_feed(key);
                      }});
    }
    list.push_back({worth(kFeedCost, feed->used_at), [this, key] { drop_feed(key); }});
  }
  derived.list_evictable(list);
  const std::scoped_lock lock(mutex_);
  for (const auto& [key, query] : queries_) {
    list.push_back({worth(kFeedCost, query->used_at), [this, key] {
                      const std::scoped_lock erasing(mutex_);
                      queries_.erase(key);
                    }});
  }
}

}  // namespace precis::metrics
