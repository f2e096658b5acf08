#include "base/parallel.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <exception>
#include <list>
#include <mutex>
#include <thread>
#include <vector>

namespace precis {
namespace {

constexpr double kSliceNanoseconds = 25'000;
// Waking another core costs a few slices, so a shorter job stays with its caller.
constexpr std::size_t kLeastSlices = 4;

thread_local int confinements = 0;

struct Job {
  std::size_t count;
  std::size_t slice;
  absl::FunctionRef<void(std::size_t)> work;
  std::atomic<std::size_t> next = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr failure = nullptr;
  int helpers = 0;

  void run() {
    try {
      for (std::size_t first = next.fetch_add(slice); first < count; first = next.fetch_add(slice)) {
        for (std::size_t index = first; index < std::min(count, first + slice); ++index) work(index);
      }
    } catch (...) {
      next = count;
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  }
};

// The caller always works too, so a job ends even when every helper is busy with another.
class Helpers {
 public:
  Helpers() {
    cpu_set_t cores{};
    sched_getaffinity(0, sizeof cores, &cores);
    for (int core = 1; core < CPU_COUNT(&cores); ++core) {
      threads_.emplace_back([this](const std::stop_token& stop) { help(stop); });
    }
  }

  void run(Job& job) {
    std::unique_lock lock(mutex_);
    open_.push_back(&job);
    lock.unlock();
    posted_.notify_all();
    job.run();
    lock.lock();
    open_.remove(&job);
    left_.wait(lock, [&] { return job.helpers == 0; });
  }

 private:
  void help(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (posted_.wait(lock, stop, [&] { return !open_.empty(); })) {
      Job& job = *open_.front();
      ++job.helpers;
      lock.unlock();
      job.run();
      lock.lock();
      open_.remove(&job);
      if (--job.helpers == 0) left_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any posted_;
  std::condition_variable left_;
  std::list<Job*> open_;
  std::vector<std::jthread> threads_;
};

}  // namespace

OnThisThread::OnThisThread() { ++confinements; }
OnThisThread::~OnThisThread() { --confinements; }

void parallel_for(std::size_t count, double nanoseconds_each, absl::FunctionRef<void(std::size_t)> work) {
  const auto slice = static_cast<std::size_t>(kSliceNanoseconds / std::max(nanoseconds_each, 1.0)) + 1;
  if (count < 2 || confinements != 0 ||
      static_cast<double>(count) * nanoseconds_each < kLeastSlices * kSliceNanoseconds) {
    for (std::size_t index = 0; index < count; ++index) work(index);
    return;
  }
  static Helpers helpers;
  Job job{.count = count, .slice = slice, .work = work};
  helpers.run(job);
  if (job.failure) std::rethrow_exception(job.failure);
}

}  // namespace precis
