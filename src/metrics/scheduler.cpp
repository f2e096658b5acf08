#include "metrics/scheduler.h"

#include <spdlog/spdlog.h>

#include "base/resident.h"

namespace precis::metrics {
namespace {

// A thread with no job in this time gives back its free memory.
constexpr auto kIdleAfter = std::chrono::milliseconds(200);

}  // namespace

Scheduler::Scheduler(int threads) {
  for (int index = 0; index < threads; ++index)
    threads_.emplace_back([this](const std::stop_token& stop) { work(stop); });
}

Scheduler::~Scheduler() {
  for (std::jthread& thread : threads_) thread.request_stop();
}

void Scheduler::at(Instant when, Job job) {
  std::unique_lock lock(mutex_);
  const auto added = jobs_.emplace(when, std::move(job));
  const bool soonest = added == jobs_.begin();
  lock.unlock();
  if (soonest) changed_.notify_all();
}

void Scheduler::work(const std::stop_token& stop) {
  const Cancellation stopping([&] { return stop.stop_requested(); });
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [&] { return !jobs_.empty(); }) && !stop.stop_requested()) {
    if (const Instant due = jobs_.begin()->first; due > Clock::now()) {
      changed_.wait_until(lock, stop, due, [&] { return jobs_.empty() || jobs_.begin()->first != due; });
      continue;
    }
    Job job = std::move(jobs_.extract(jobs_.begin()).mapped());
    lock.unlock();
    try {
      job(stopping);
    } catch (const std::exception& error) {
      spdlog::debug("a background job failed: {}", error.what());
    }
    job = nullptr;
    lock.lock();
    if (!jobs_.empty() && jobs_.begin()->first < Clock::now() + kIdleAfter) continue;
    lock.unlock();
    release_thread_pages();
    lock.lock();
  }
}

}  // namespace precis::metrics
