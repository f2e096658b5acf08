#include "promql/memory_budget.h"

#include <algorithm>

#include "base/resident.h"
#include "base/time.h"

namespace precis::promql {
namespace {

constexpr std::size_t kDefaultLimit = std::size_t{1} << 30;
// So much is never refused to a request, or one that only reads kept steps would be forwarded.
constexpr std::size_t kAlwaysAllowed = 64 << 10;
constexpr auto kNeedLasts = std::chrono::minutes(1);
constexpr std::string_view kShortage = "state and other queries take up the memory limit";

std::size_t limit = kDefaultLimit;
std::size_t resident_at_start = 0;
MemoryBudget::Gauges gauges;
std::atomic<std::size_t> working = 0;
std::atomic<std::size_t> refusals = 0;
std::atomic<std::size_t> need = 0;
std::atomic<Instant> needed_at;
thread_local int overdrafts = 0;

std::size_t state_bytes() {
  std::size_t total = 0;
  for (const auto& gauge : gauges) total += gauge;
  return total;
}

std::size_t room_for_work() {
  const std::size_t recent = Clock::now() < needed_at.load() + kNeedLasts ? need.load() : 0;
  return std::clamp(std::max(recent, working.load()), limit / 16, limit / 2);
}

// What the process holds beyond all that is counted: mostly the gaps that evictions leave in the allocators' pages.
std::size_t uncounted_bytes() {
  // A smaller limit would go to the threads' stacks alone.
  constexpr std::size_t kLeastLimit = 64 << 20;
  constexpr auto kMeasuredEvery = std::chrono::milliseconds(200);
  static std::atomic<std::size_t> uncounted = 0;
  static std::atomic<Instant> measured_at;
  if (limit < kLeastLimit || state_bytes() < limit / 8) return 0;
  if (const Instant now = Clock::now(); now > measured_at.load() + kMeasuredEvery) {
    measured_at = now;
    const std::size_t resident = resident_bytes();
    uncounted = resident - std::min(resident, resident_at_start + state_bytes() + working);
  }
  return uncounted;
}

}  // namespace

MemoryBudget::MemoryBudget(std::size_t bytes, Gauges state) {
  limit = bytes;
  resident_at_start = resident_bytes();
  gauges = state;
}

MemoryBudget::~MemoryBudget() {
  limit = kDefaultLimit;
  gauges = {};
}

MemoryBudget::Overdraft::Overdraft() { ++overdrafts; }
MemoryBudget::Overdraft::~Overdraft() { --overdrafts; }

void MemoryBudget::take(std::size_t bytes, std::size_t held) {
  if (bytes > limit || held + bytes > limit)
    fail(ErrorCode::TooLarge, "the query's samples and intermediate results do not fit in the memory limit");
  const std::size_t all = working += bytes;
  if (held + bytes <= kAlwaysAllowed) return;
  if ((overdrafts > 0 ? 0 : state_bytes()) + all <= limit) return;
  working -= bytes;
  ++refusals;
  need = 2 * std::max(room_for_work(), all);
  needed_at = Clock::now();
  fail(ErrorCode::Unavailable, std::string(kShortage));
}

void MemoryBudget::give_back(std::size_t bytes) { working -= bytes; }

std::shared_ptr<void> MemoryBudget::hold(std::size_t bytes) {
  const std::size_t all = working += bytes;
  std::shared_ptr<void> held(&working, [bytes](void*) { give_back(bytes); });
  if (bytes <= kAlwaysAllowed || all <= limit / 2 || state_bytes() + all <= limit) return held;
  ++refusals;
  return nullptr;
}

bool MemoryBudget::is_shortage(const Error& error) {
  return error.code == ErrorCode::Unavailable && error.message.ends_with(kShortage);
}

std::size_t MemoryBudget::room_for_state() {
  // The gaps grow between two measurements.
  const std::size_t gaps = uncounted_bytes() / 4 * 5;
  return limit - std::min(room_for_work() + gaps, limit / 4 * 3);
}

void MemoryBudget::rest_thread() {
  if (uncounted_bytes() > limit / 8) share_thread_pages();
}

std::size_t MemoryBudget::in_flight() { return working; }
std::size_t MemoryBudget::shortages() { return refusals; }

}  // namespace precis::promql
