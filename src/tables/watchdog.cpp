#include "tables/watchdog.h"

#include <unistd.h>

#include <fstream>

namespace precis::tables {
namespace {

std::uint64_t resident_bytes() {
  std::uint64_t mapped_pages = 0;
  std::uint64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  return resident_pages * static_cast<std::uint64_t>(::sysconf(_SC_PAGESIZE));
}

}  // namespace

Watchdog::Watch::Watch(Watchdog& watchdog, const Cancellation& cancellation, std::function<void()> interrupt)
    : watchdog_(watchdog) {
  const std::scoped_lock lock(watchdog_.mutex_);
  entry_ = watchdog_.entries_.insert(watchdog_.entries_.end(), {cancellation, std::move(interrupt)});
}

Watchdog::Watch::~Watch() {
  const std::scoped_lock lock(watchdog_.mutex_);
  watchdog_.entries_.erase(entry_);
}

std::optional<Error> Watchdog::Watch::verdict() const {
  const std::scoped_lock lock(watchdog_.mutex_);
  return entry_->verdict;
}

Watchdog::Watchdog(std::optional<std::uint64_t> growth_limit)
    : growth_limit_(growth_limit), thread_([this](const std::stop_token& stop) {
        std::unique_lock lock(mutex_);
        while (!stopped_.wait_for(lock, stop, Cancellation::kCheckEvery, [&] { return stop.stop_requested(); })) {
          for (Entry& entry : entries_) inspect(entry);
        }
      }) {}

void Watchdog::inspect(Entry& entry) const {
  const Result<void> allowed = attempt([&] {
    entry.cancellation.check();
    if (!growth_limit_) return;
    const std::uint64_t resident = resident_bytes();
    entry.resident_at_first = entry.resident_at_first.value_or(resident);
    if (resident > *entry.resident_at_first + *growth_limit_) {
      fail(ErrorCode::TooLarge, "the statement needs more memory than --memory-limit allows");
    }
  });
  if (!allowed) entry.verdict = allowed.error();
  if (entry.verdict) entry.interrupt();
}

}  // namespace precis::tables
