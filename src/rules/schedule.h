#pragma once

#include <string_view>

#include "base/time.h"

namespace precis::rules {

// When a group is evaluated: once in each interval, at the phase that Prometheus 3.5 gives a group of this file and
// name.
class Schedule {
 public:
  Schedule(std::string_view file, std::string_view name, Millis interval);

  // The latest that is not after `time`.
  Time slot_at(Time time) const { return (floor_div(time - phase_, interval_) * interval_) + phase_; }

 private:
  Millis interval_;
  Millis phase_;
};

}  // namespace precis::rules
