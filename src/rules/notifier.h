#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <span>
#include <thread>

#include "rules/counters.h"
#include "rules/endpoint.h"

namespace precis::rules {

// Sends alerts to one Alertmanager from a queue and a thread of its own, so that a slow one holds up nothing else.
class Notifier {
 public:
  Notifier(Endpoint alertmanager, Counters& counters);
  Notifier(const Notifier&) = delete;
  Notifier& operator=(const Notifier&) = delete;
  // Gives what is queued a few seconds.
  ~Notifier();

  // Each is one alert's JSON. A full queue drops its oldest.
  void add(std::span<const std::string> alerts);

 private:
  void work(const std::stop_token& stop);
  void send(std::span<const std::string> alerts, const Cancellation& cancellation);

  const Endpoint alertmanager_;
  Counters& counters_;
  std::atomic<Instant> give_up_at_ = Instant::max();
  std::mutex mutex_;
  std::condition_variable_any added_;
  std::deque<std::string> queue_;
  std::jthread thread_;
};

}  // namespace precis::rules
