#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "base/time.h"

namespace precis::metrics {

// Learns when a query is asked, and how its end time moves on.
class Rhythm {
 public:
  // Says whether it counts as a new arrival, and not as part of the last burst. A request that is tried again
  // gets the same verdict.
  bool arrive(Instant when, Time end);

  // The usual time between arrivals, once there have been three.
  std::optional<Millis> usual_gap() const;
  // The period with which the last arrival repeats earlier ones, each within `tolerance`. Several viewers, each with
  // a phase of their own, all show that same period.
  std::optional<Millis> period(Millis tolerance) const;
  // How far the end time is likely to have moved when this long has passed since the last arrival.
  Millis advance_after(Millis elapsed) const;

  // The time of each arrival, and its end.
  std::vector<std::pair<Time, Time>> by_wall_clock() const;

  std::optional<Instant> last() const {
    return arrivals_.empty() ? std::nullopt : std::optional(arrivals_.back().when);
  }

 private:
  struct Arrival {
    Instant when;
    Time end;
  };
  std::deque<Arrival> arrivals_;
};

// When to begin the read for a request that is due, and how old a read may be that takes its place.
struct ReadAhead {
  Instant start;
  Instant not_before;
};
ReadAhead read_ahead(Instant due, Clock::duration run_time, Clock::duration staleness);

}  // namespace precis::metrics
