#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <mutex>
#include <utility>

#include "base/error.h"
#include "base/time.h"

namespace precis {

// Tells long work that nobody waits for it any more, or that its time is up. Safe to check from any thread.
class Cancellation {
 public:
  // Blocking calls wake this often to check.
  static constexpr std::chrono::milliseconds kCheckEvery{50};

  Cancellation() = default;
  explicit Cancellation(std::function<bool()> abandoned) : abandoned_(std::move(abandoned)) {}

  Cancellation within(Clock::duration limit) const {
    Cancellation sooner = *this;
    sooner.deadline_ = std::min(deadline_, Clock::now() + limit);
    return sooner;
  }

  void check() const {
    if (abandoned_ && abandoned_()) fail(ErrorCode::Cancelled, "the request was abandoned");
    if (Clock::now() > deadline_) fail(ErrorCode::Unavailable, "timed out");
  }

  template <class Mutex>
  std::unique_lock<Mutex> lock(Mutex& mutex) const {
    for (;; check()) {
      if (auto held = lock_soon(mutex)) return held;
    }
  }

  // Gives up after a short wait.
  template <class Mutex>
  static std::unique_lock<Mutex> lock_soon(Mutex& mutex) {
    // The system clock, because ThreadSanitizer does not see a lock that is timed by the steady one.
    return {mutex, std::chrono::system_clock::now() + kCheckEvery};
  }

 private:
  std::function<bool()> abandoned_;
  Instant deadline_ = Instant::max();
};

}  // namespace precis
