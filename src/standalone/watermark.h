#pragma once

#include <algorithm>

#include "base/time.h"

namespace precis::standalone {

// How far the samples of one source have come, by their own timestamps. Neither time ever goes back.
struct Watermark {
  // A sample that lies further beyond every other one is not believed until another joins it.
  static constexpr Millis kLongestLoneStep = kMinute;

  Time newest = kEarliest;
  Time second_newest = kEarliest;
  Time reached = kEarliest;
  Time sealed_before = kEarliest + 1;  // Earlier samples are refused.

  // Call once for each new sample.
  void note(Time time) {
    second_newest = std::max(second_newest, std::min(time, newest));
    newest = std::max(newest, time);
  }

  // Call after each batch, so that the order within one does not matter.
  void advance(Time wall, Millis allowed_lateness) {
    const Time believed = newest - second_newest <= kLongestLoneStep ? newest : second_newest;
    reached = std::max(reached, std::min(believed, wall));
    sealed_before = std::max(sealed_before, reached - allowed_lateness);
  }
};

}  // namespace precis::standalone
