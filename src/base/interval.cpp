#include "base/interval.h"

namespace precis {

void IntervalSet::add(Interval added) {
  if (added.empty()) return;
  const auto first = std::ranges::lower_bound(parts_, added.from - 1, {}, &Interval::to);
  const auto last = std::ranges::upper_bound(parts_, added.to + 1, {}, &Interval::from);
  if (first != last) added = added.hull(*first).hull(*std::prev(last));
  parts_.insert(parts_.erase(first, last), added);
}

void IntervalSet::add(const IntervalSet& others) {
  for (const Interval part : others) add(part);
}

void IntervalSet::remove(Interval removed) {
  if (removed.empty()) return;
  const auto first = std::ranges::lower_bound(parts_, removed.from, {}, &Interval::to);
  const auto last = std::ranges::upper_bound(parts_, removed.to, {}, &Interval::from);
  if (first == last) return;
  const Interval before{first->from, removed.from - 1};
  const Interval after{removed.to + 1, std::prev(last)->to};
  parts_.erase(first, last);
  add(before);
  add(after);
}

IntervalSet IntervalSet::without(const IntervalSet& others) const {
  IntervalSet rest = *this;
  for (const Interval part : others) rest.remove(part);
  return rest;
}

IntervalSet IntervalSet::within(Interval bounds) const {
  IntervalSet inside;
  for (const Interval part : parts_) inside.add(part.intersection(bounds));
  return inside;
}

bool IntervalSet::contains(Interval wanted) const {
  const auto part = std::ranges::lower_bound(parts_, wanted.to, {}, &Interval::to);
  return wanted.empty() || (part != parts_.end() && part->contains(wanted));
}

bool IntervalSet::overlaps(Interval other) const {
  const auto part = std::ranges::lower_bound(parts_, other.from, {}, &Interval::to);
  return part != parts_.end() && part->overlaps(other);
}

std::int64_t IntervalSet::size() const {
  std::int64_t total = 0;
  for (const Interval part : parts_) total += part.size();
  return total;
}

}  // namespace precis
