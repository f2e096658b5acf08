#pragma once

#include <algorithm>
#include <ctime>
#include <limits>

#include "base/time.h"

namespace precis {

// Nanoseconds that some work takes: by the clock, and of this process's CPU on all its threads.
struct Timing {
  double elapsed = std::numeric_limits<double>::infinity();
  double cpu = std::numeric_limits<double>::infinity();
};

// The least of a few runs, since whatever else the machine does only adds to them.
template <class Work>
Timing time_of(Work work, int runs = 5) {
  const auto cpu_now = [] {
    timespec now{};
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return (static_cast<double>(now.tv_sec) * 1e9) + static_cast<double>(now.tv_nsec);
  };
  Timing least;
  for (int run = 0; run < runs; ++run) {
    const Instant began = Clock::now();
    const double cpu_before = cpu_now();
    work();
    least = {std::min(least.elapsed, std::chrono::duration<double, std::nano>(Clock::now() - began).count()),
             std::min(least.cpu, cpu_now() - cpu_before)};
  }
  return least;
}

// A difference of timings, for each of `count` things. Noise must not make it free.
inline double cost_each(double difference, double count) { return std::max(difference / count, 0.01); }

}  // namespace precis
