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
constexpr double kDerivedCost = 20;
constexpr double kFeedCost = 40;

}  // namespace

double worth(double rebuild_cost_per_byte, Instant used_at) {
  return rebuild_cost_per_byte / (0.01 + std::max(0.0, seconds(millis(Clock::now() - used_at))));
}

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

std::shared_ptr<Derived> Tenant::derived(std::string key, std::span<const std::shared_ptr<Feed>> feeds,
                                         MakeDerived make) {
  for (const auto& feed : feeds) key.append(1, '\0').append(std::to_string(feed->id()));
  const std::scoped_lock lock(mutex_);
  DerivedEntry& entry = derived_[std::move(key)];
  if (!entry.state) {
    entry = {make(), {feeds.begin(), feeds.end()}};
    for (const auto& feed : feeds) feed->add_dependent(entry.state);
  }
  entry.state->used_at = Clock::now();
  return entry.state;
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
  std::unique_lock lock(mutex_);
  const auto derived = derived_;
  if (span == kAllTime) {
    feeds_.clear();
    derived_.clear();
  }
  lock.unlock();
  for (const auto& [key, feed] : all_feeds()) feed->forget(span);
  for (const auto& [key, entry] : derived) {
    if (entry.feeds.empty()) entry.state->invalidate({.feed = 0, .times = span});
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
  erase_if(derived_, [&](const auto& entry) {
    return Clock::now() > entry.second.state->used_at.load() + patience ||
           std::ranges::any_of(entry.second.feeds, &std::weak_ptr<Feed>::expired);
  });
  return !queries_.empty() || !feeds_.empty() || !derived_.empty();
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
  const auto erasing = [this](auto& map, const auto& key) {
    return [this, &map, key] {
      const std::scoped_lock lock(mutex_);
      map.erase(key);
    };
  };
  const std::scoped_lock lock(mutex_);
  for (const auto& [key, entry] : derived_) {
    const bool orphaned = std::ranges::any_of(entry.feeds, &std::weak_ptr<Feed>::expired);
    list.push_back({orphaned ? 0 : worth(kDerivedCost, entry.state->used_at), erasing(derived_, key)});
  }
  for (const auto& [key, query] : queries_) {
    list.push_back({worth(kFeedCost, query->used_at), erasing(queries_, key)});
  }
}

}  // namespace precis::metrics
