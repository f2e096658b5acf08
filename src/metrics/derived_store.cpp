#include "metrics/derived_store.h"

#include <algorithm>
#include <ranges>

namespace precis::metrics {
namespace {

// What a byte saves, in proportion to the costs in tenant.cpp.
constexpr double kDerivedCost = 20;

bool is_orphaned(const DerivedStore::Entry& entry) {
  return std::ranges::any_of(entry.sources, &std::weak_ptr<SeriesStore>::expired);
}

}  // namespace

double worth(double rebuild_cost_per_byte, Instant used_at) {
  return rebuild_cost_per_byte / (0.01 + std::max(0.0, seconds(millis(Clock::now() - used_at))));
}

std::shared_ptr<Derived> DerivedStore::find_or_make(std::string name, std::uint64_t profile_epoch,
                                                    std::span<const std::shared_ptr<SeriesStore>> sources, Make make) {
  std::string key = name + '\0' + std::to_string(profile_epoch);
  for (const auto& source : sources) key.append(1, '\0').append(std::to_string(source->id()));
  const std::scoped_lock lock(mutex_);
  auto found = entries_.find(key);
  if (found == entries_.end()) {
    Entry entry{std::move(name), profile_epoch, make(), {sources.begin(), sources.end()}};
    for (const auto& source : sources) source->add_dependent(entry.state);
    found = entries_.emplace(std::move(key), std::move(entry)).first;
  }
  found->second.state->used_at = Clock::now();
  return found->second.state;
}

std::vector<DerivedStore::Entry> DerivedStore::entries() {
  const std::scoped_lock lock(mutex_);
  return entries_ | std::views::values | std::ranges::to<std::vector>();
}

void DerivedStore::clear() {
  const std::scoped_lock lock(mutex_);
  entries_.clear();
}

bool DerivedStore::sweep(Clock::duration patience) {
  const std::scoped_lock lock(mutex_);
  erase_if(entries_, [&](const auto& keyed) {
    const Derived& state = *keyed.second.state;
    return is_orphaned(keyed.second) || (!state.is_only_copy && Clock::now() >= state.used_at.load() + patience);
  });
  return !entries_.empty();
}

void DerivedStore::list_evictable(std::vector<Evictable>& list) {
  const std::scoped_lock lock(mutex_);
  for (const auto& [key, entry] : entries_) {
    list.push_back({is_orphaned(entry) ? 0 : worth(kDerivedCost, entry.state->used_at), [this, key] {
                      const std::scoped_lock erasing(mutex_);
                      entries_.erase(key);
                    }});
  }
}

}  // namespace precis::metrics
