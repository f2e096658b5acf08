#pragma once

#include <absl/functional/function_ref.h>

#include <cstddef>

namespace precis {

// Calls `work` for each index below `count`, on all cores if that pays, and rethrows the first exception.
// `nanoseconds_each` is a rough cost of one call.
void parallel_for(std::size_t count, double nanoseconds_each, absl::FunctionRef<void(std::size_t)> work);

// While one lives, this thread's loops take no other core.
class OnThisThread {
 public:
  OnThisThread();
  OnThisThread(const OnThisThread&) = delete;
  OnThisThread& operator=(const OnThisThread&) = delete;
  ~OnThisThread();
};

}  // namespace precis
