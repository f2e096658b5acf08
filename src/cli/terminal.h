#pragma once

#include <string>

#include "base/error.h"
#include "base/time.h"

namespace precis::cli {

// Shows how long work is going, on stderr: on one line of a terminal, and otherwise every few seconds.
class ProgressLine {
 public:
  ProgressLine() = default;
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() { clear(); }

  void show(const std::string& status);
  // The next status is again held back until the work has proved long.
  void clear();

 private:
  Instant next_ = Instant::max();
  bool on_screen_ = false;
};

// Once the flags have been accepted, bad input is a failure and not wrong usage.
template <class Work>
Result<void> past_usage(Work work) {
  return attempt(work).transform_error(
      [](Error error) { return Error{ErrorCode::Unavailable, std::move(error.message)}; });
}

}  // namespace precis::cli
