#include "metrics/series_table.h"

#include <algorithm>

#include "base/archive.h"

namespace precis::metrics {

std::optional<Slot> SeriesTable::find(std::string_view label_bytes) const {
  const auto found = slots_.find(label_bytes);
  return found == slots_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<Slot> SeriesTable::find_next(const promql::Labels& labels, std::size_t& place) const {
  for (; place < order_.size(); ++place) {
    const auto order = series_[order_[place]].labels <=> labels;
    if (order == 0) return order_[place++];
    if (order > 0) break;
  }
  return find(labels);
}

Slot SeriesTable::add(promql::Labels labels) {
  if (free_.empty()) {
    free_.push_back(static_cast<Slot>(series_.size()));
    series_.emplace_back();
  }
  const Slot slot = free_.back();
  free_.pop_back();
  series_[slot].labels = std::move(labels);
  slots_.emplace(series_[slot].labels.bytes(), slot);
  order_.push_back(slot);
  return slot;
}

void SeriesTable::remove_unseen_in(const IntervalSet& times) {
  std::erase_if(order_, [&](Slot slot) {
    if (times.overlaps(series_[slot].seen)) return false;
    slots_.erase(series_[slot].labels.bytes());
    series_[slot] = {};
    free_.push_back(slot);
    return true;
  });
  sorted_ = order_.size();
}

void SeriesTable::sort() {
  const auto labels_of = [this](Slot slot) { return series_[slot].labels.bytes(); };
  const auto added = order_.begin() + static_cast<std::ptrdiff_t>(std::exchange(sorted_, order_.size()));
  if (!std::ranges::is_sorted(added, order_.end(), {}, labels_of))
    std::ranges::sort(added, order_.end(), {}, labels_of);
  std::ranges::inplace_merge(order_, added, {}, labels_of);
}

std::vector<Slot> SeriesTable::select(const promql::Matchers& filter, Interval span) const {
  // A label has few values, and a regular expression is slow beside a look-up.
  std::vector<boost::unordered_flat_map<std::string_view, bool>> verdicts(filter.size());
  const auto passes = [&](const promql::Labels& labels) {
    for (std::size_t index = 0; index < filter.size(); ++index) {
      const auto [verdict, is_new] = verdicts[index].try_emplace(labels.get(filter[index].name));
      if (is_new) verdict->second = filter[index].matches(verdict->first);
      if (!verdict->second) return false;
    }
    return true;
  };
  std::vector<Slot> selected;
  selected.reserve(order_.size());
  for (const Slot slot : order_) {
    if (series_[slot].seen.overlaps(span) && passes(series_[slot].labels)) selected.push_back(slot);
  }
  return selected;
}

SeriesTable::Size SeriesTable::size() const {
  constexpr std::size_t kIndexBytes = 64;
  constexpr std::size_t kSpacingsSampled = 15;
  Size size{.other_bytes = series_.size() * (sizeof(StoredSeries) + kIndexBytes)};
  for (const StoredSeries& series : series_) {
    size.sample_bytes += series.data.heap_bytes();
    size.other_bytes += series.labels.bytes().size();
  }
  std::vector<Millis> spacings;
  for (std::size_t index = 0; index < order_.size(); index += (order_.size() / kSpacingsSampled) + 1) {
    if (const Millis spacing = series_[order_[index]].data.spacing()) spacings.push_back(spacing);
  }
  std::ranges::sort(spacings);
  size.volume.series = static_cast<double>(std::max<std::size_t>(order_.size(), 1));
  if (!spacings.empty()) size.volume.interval = spacings[spacings.size() / 2];
  return size;
}

void SeriesTable::save(ArchiveWriter& archive) const { archive(series_); }

void SeriesTable::load(ArchiveReader& archive) {
  archive(series_);
  for (Slot slot = 0; slot < series_.size(); ++slot) {
    const std::string_view labels = series_[slot].labels.bytes();
    ArchiveReader::require(kAllTime.contains(series_[slot].seen) &&
                           (labels.empty() || slots_.emplace(labels, slot).second));
    (labels.empty() ? free_ : order_).push_back(slot);
  }
  sort();
}

}  // namespace precis::metrics
