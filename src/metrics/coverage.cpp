#include "metrics/coverage.h"

#include <ranges>

namespace precis::metrics {

IntervalSet Coverage::doubtful(Interval span, Instant not_before) const {
  IntervalSet rest = IntervalSet(span).without(sealed_);
  for (const Read& read : open_reads_) {
    if (read.began >= not_before) rest.remove(read.span);
  }
  return rest;
}

Instant Coverage::as_of(Interval span) const {
  IntervalSet rest = IntervalSet(span).without(sealed_);
  Instant oldest = Instant::max();
  for (const Read& read : open_reads_ | std::views::reverse) {
    if (rest.overlaps(read.span)) oldest = std::min(oldest, read.began);
    rest.remove(read.span);
  }
  return oldest;
}

IntervalSet Coverage::known() const {
  IntervalSet all = held_;
  all.add(sealed_);
  return all;
}

void Coverage::confirm(Interval span, Instant began, Time sealed_before) {
  constexpr std::size_t kReadsRemembered = 16;
  held_.add(span);
  sealed_.add(span.intersection({kEarliest, sealed_before - 1}));
  // A read of only a part may leave a series' last sample beyond samples that are still unread.
  if (followed_.overlaps(span)) followed_.from = span.to + 1;
  const Interval open = span.intersection({sealed_before, kLatest});
  if (open.empty()) return;
  std::erase_if(open_reads_, [&](const Read& read) {
    return read.began <= began && span.contains(IntervalSet(read.span).without(sealed_).hull());
  });
  if (open_reads_.size() == kReadsRemembered) open_reads_.erase(open_reads_.begin());
  open_reads_.push_back({open, began});
  if (open.to == held_.hull().to) followed_ = open;
}

void Coverage::release(Interval span) {
  for (const Interval part : sealed_.within(span)) {
    held_.remove(part);
    ever_released_.add(part);
  }
}

void Coverage::forget(Interval span) {
  held_.remove(span);
  sealed_.remove(span);
  ever_released_.remove(span);
  const auto trim = [&](Interval& open) {
    if (open.overlaps(span)) open.from = span.to + 1;
  };
  trim(followed_);
  for (Read& read : open_reads_) trim(read.span);
}

IntervalSet Coverage::uncover(Time from) {
  const Interval doubted{from, kLatest};
  IntervalSet unverifiable = ever_released_.within(doubted);
  ever_released_.remove(doubted);
  sealed_.remove(doubted);
  open_reads_.clear();
  followed_ = {};
  return unverifiable;
}

}  // namespace precis::metrics
