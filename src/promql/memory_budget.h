#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <span>

#include "base/error.h"

namespace precis::promql {

// The memory that state and the work of all requests share. Claims draw on it. There is one for the process, which has
// no state and 1 GiB while no object of this class lives.
class MemoryBudget {
 public:
  using Gauges = std::span<const std::atomic<std::size_t>>;

  // The gauges add up to the size of the state. No claim may be made during construction or destruction.
  MemoryBudget(std::size_t bytes, Gauges state);
  MemoryBudget(const MemoryBudget&) = delete;
  MemoryBudget& operator=(const MemoryBudget&) = delete;
  ~MemoryBudget();

  // While it lives, this thread's claims need only fit beside other work. For a request that cannot be forwarded,
  // whose own samples an eviction might take.
  class Overdraft {
   public:
    Overdraft();
    Overdraft(const Overdraft&) = delete;
    Overdraft& operator=(const Overdraft&) = delete;
    ~Overdraft();
  };

  // Fails unless a request that holds `held` may take `bytes` more.
  static void take(std::size_t bytes, std::size_t held);
  static void give_back(std::size_t bytes);
  // For a body that exists already, and could be streamed instead. Null if there is no room.
  static std::shared_ptr<void> hold(std::size_t bytes);

  // Whether a claim failed only for what others hold, so that it may succeed after an eviction.
  static bool is_shortage(const Error& error);
  // What state must be evicted down to. Work is given from a sixteenth to a half of the limit, by its recent need.
  static std::size_t room_for_state();
  // For a thread that has done its work. Each connection has one, and their gaps together can outgrow the state.
  static void rest_thread();

  static std::size_t in_flight();
  static std::size_t shortages();
};

}  // namespace precis::promql
