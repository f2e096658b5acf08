#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "base/cancellation.h"

namespace precis::metrics {

// Runs background jobs when they fall due. Its few threads are the whole budget for such work.
class Scheduler {
 public:
  using Job = std::function<void(const Cancellation&)>;

  explicit Scheduler(int threads);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  // Cancels the jobs that are running and drops the others.
  ~Scheduler();

  void at(Instant when, Job job);

 private:
  void work(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::multimap<Instant, Job> jobs_;
  std::vector<std::jthread> threads_;
};

}  // namespace precis::metrics
