#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <list>
#include <mutex>
#include <optional>
#include <thread>

#include "base/cancellation.h"

namespace precis::tables {

// Interrupts work that cannot check for itself: once it is cancelled, or the process has grown too much under it.
class Watchdog {
  struct Entry {
    const Cancellation& cancellation;
    std::function<void()> interrupt;
    std::optional<std::uint64_t> resident_at_first{};
    std::optional<Error> verdict{};
  };

 public:
  class Watch {
   public:
    Watch(Watchdog& watchdog, const Cancellation& cancellation, std::function<void()> interrupt);
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;
    ~Watch();

    // Why the work was interrupted, if it was.
    std::optional<Error> verdict() const;

   private:
    Watchdog& watchdog_;
    std::list<Entry>::iterator entry_;
  };

  explicit Watchdog(std::optional<std::uint64_t> growth_limit);

 private:
  void inspect(Entry& entry) const;

  std::optional<std::uint64_t> growth_limit_;
  std::mutex mutex_;
  std::condition_variable_any stopped_;
  std::list<Entry> entries_;
  std::jthread thread_;
};

}  // namespace precis::tables
