#include "metrics/store.h"

#include <algorithm>

#include "promql/memory_budget.h"

namespace precis::metrics {

std::shared_ptr<Tenant> Store::tenant(const http::Headers& identity) {
  const std::string key = identity.lines();
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<Tenant>& tenant = tenants_[key];
  if (!tenant) tenant = std::make_shared<Tenant>(client_, identity, settings_, meters_);
  tenant->used_at = Clock::now();
  return tenant;
}

std::vector<std::pair<std::string, std::shared_ptr<Tenant>>> Store::all_tenants() {
  const std::scoped_lock lock(mutex_);
  return {tenants_.begin(), tenants_.end()};
}

bool Store::may_welcome_identity() {
  constexpr auto kEach = std::chrono::seconds(2);
  constexpr int kBurst = 16;
  const std::scoped_lock lock(mutex_);
  const Instant paid_until = std::max(welcomes_paid_until_, Clock::now()) + kEach;
  if (paid_until > Clock::now() + (kBurst * kEach)) return false;
  welcomes_paid_until_ = paid_until;
  return true;
}

void Store::drop(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  tenants_.erase(key);
}

void Store::enforce_limit() {
  constexpr double kTenantCost = 100;
  const std::size_t room = promql::MemoryBudget::room_for_state();
  if (meters_.total_bytes() <= room) return;
  const std::scoped_lock turn(evicting_);
  if (meters_.total_bytes() <= room) return;

  // Each entry shares in its tenant, so the tenant's memory is free once the last of them has run.
  std::vector<std::pair<Evictable, std::shared_ptr<Tenant>>> candidates;
  for (const auto& [key, tenant] : all_tenants()) {
    std::vector<Evictable> own{{worth(kTenantCost, tenant->used_at), [this, key] { drop(key); }}};
    tenant->list_evictable(own);
    for (Evictable& candidate : own) candidates.emplace_back(std::move(candidate), tenant);
  }
  std::ranges::sort(candidates, {}, [](const auto& candidate) { return candidate.first.worth; });
  // Going a little below the limit spares the next requests this search.
  const std::uint64_t goal = room - (room / 16);
  for (auto& [candidate, tenant] : candidates) {
    if (meters_.total_bytes() <= goal) break;
    candidate.evict();
    tenant = nullptr;
    ++meters_.evictions;
  }
}

void Store::sweep() {
  constexpr auto kEmptyTenantLife = std::chrono::hours(1);
  for (const auto& [key, tenant] : all_tenants()) {
    if (!tenant->sweep() && Clock::now() > tenant->used_at.load() + kEmptyTenantLife) drop(key);
  }
}

}  // namespace precis::metrics
