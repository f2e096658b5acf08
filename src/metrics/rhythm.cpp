#include "metrics/rhythm.h"

#include <algorithm>
#include <vector>

namespace precis::metrics {
namespace {

constexpr auto kBurst = std::chrono::milliseconds(400);
constexpr std::size_t kArrivalsKept = 32;
constexpr std::size_t kGapsConsidered = 7;

template <class Arrivals, class Measure>
Millis median_gap(const Arrivals& arrivals, Measure measure) {
  std::vector<Millis> gaps;
  for (std::size_t index = arrivals.size() - 1; index > 0 && gaps.size() < kGapsConsidered; --index) {
    gaps.push_back(measure(arrivals[index - 1], arrivals[index]));
  }
  std::ranges::sort(gaps);
  return gaps[gaps.size() / 2];
}

}  // namespace

bool Rhythm::arrive(Instant when, Time end) {
  if (!arrivals_.empty() && when < arrivals_.back().when + kBurst) return when == arrivals_.back().when;
  if (arrivals_.size() == kArrivalsKept) arrivals_.pop_front();
  arrivals_.push_back({when, end});
  return true;
}

std::optional<Millis> Rhythm::usual_gap() const {
  if (arrivals_.size() < 3) return std::nullopt;
  return median_gap(arrivals_, [](Arrival earlier, Arrival later) { return millis(later.when - earlier.when); });
}

std::optional<Millis> Rhythm::period(Millis tolerance) const {
  for (std::size_t skipped = 0; (2 * skipped) + 3 <= arrivals_.size(); ++skipped) {
    const Instant last = arrivals_.back().when;
    Instant earlier = arrivals_[arrivals_.size() - 2 - skipped].when;
    const Clock::duration guess = last - earlier;
    const Clock::duration allowed = std::min(clock_span(tolerance), guess / 5);
    // With other arrivals in between, chance gives more matches, so more must match.
    const int repeats_needed = skipped == 0 ? 2 : 4;
    int repeats = 1;
    for (; repeats < 4; ++repeats) {
      const auto match = std::ranges::lower_bound(arrivals_, earlier - guess - allowed, {}, &Arrival::when);
      if (match->when > earlier - guess + allowed) break;
      earlier = match->when;
    }
    if (repeats >= repeats_needed) return millis((last - earlier) / repeats);
  }
  return std::nullopt;
}

Millis Rhythm::advance_after(Millis elapsed) const {
  if (arrivals_.empty()) return 0;
  // An end that is aligned to a long step seldom moves, though it follows the clock.
  const bool follows_clock = std::abs(wall_time() - arrivals_.back().end) < kHour;
  const Millis usual =
      arrivals_.size() < 2
          ? 0
          : median_gap(arrivals_, [](Arrival earlier, Arrival later) { return later.end - earlier.end; });
  return std::max({usual, follows_clock ? elapsed : 0, Millis{0}});
}

std::vector<std::pair<Time, Time>> Rhythm::by_wall_clock() const {
  std::vector<std::pair<Time, Time>> all;
  for (const auto& [when, end] : arrivals_) all.emplace_back(wall_time() - millis(Clock::now() - when), end);
  return all;
}

// The read must end before the request and begin within the staleness before it. The time to spare is split between a
// request that is early and one that is late.
ReadAhead read_ahead(Instant due, Clock::duration run_time, Clock::duration staleness) {
  const Clock::duration spare =
      std::clamp<Clock::duration>((staleness - run_time) / 2, staleness / 8, std::chrono::seconds(2) + (staleness / 8));
  return {due - std::min(run_time + spare, staleness - spare), due - staleness + (spare / 2)};
}

}  // namespace precis::metrics
