#pragma once

#include <optional>
#include <tuple>
#include <vector>

#include "base/interval.h"

namespace precis::metrics {

// What a feed knows of each span of time. It does no I/O and holds no samples.
class Coverage {
 public:
  // The part of `span` that is neither sealed nor confirmed by a read that began at `not_before` or later.
  IntervalSet doubtful(Interval span, Instant not_before) const;
  // When the oldest read that `span` still relies on began. Instant::max() if all of it is sealed.
  Instant as_of(Interval span) const;

  // Samples that are in memory. A sealed span may be dropped from memory and still vouch for derived state.
  const IntervalSet& held() const { return held_; }
  const IntervalSet& sealed() const { return sealed_; }
  IntervalSet known() const;
  // The open span of the last read, if that reached past all the samples held: every series' last sample is known.
  // It is all in memory, and none of it is sealed.
  Interval followed() const { return followed_; }

  // A read of `span` began at `began`, when everything before `sealed_before` was already final.
  void confirm(Interval span, Instant began, Time sealed_before);
  // Drops sealed samples from memory.
  void release(Interval span);
  void forget(Interval span);
  // Puts everything from this time on in doubt. Returns the spans whose derived state a new read could not check,
  // because the samples behind it are gone.
  IntervalSet uncover(Time from);

  // Without the reads, for none of them is fresh after a restart.
  auto fields(this auto& self) { return std::tie(self.held_, self.sealed_, self.ever_released_, self.followed_); }

 private:
  struct Read {
    Interval span;
    Instant began;
  };

  IntervalSet held_;
  IntervalSet sealed_;
  IntervalSet ever_released_;
  std::vector<Read> open_reads_;  // Oldest first.
  Interval followed_;
};

}  // namespace precis::metrics
