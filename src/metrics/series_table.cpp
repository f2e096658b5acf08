#include "metrics/series_table.h"

#include <re2/re2.h>

#include <algorithm>
#include <ranges>

#include "base/archive.h"

namespace precis::metrics {
namespace {

// The least and the greatest value that a matcher can accept, if that narrows them at all.
std::optional<std::pair<std::string, std::string>> bounds_of(const promql::Matcher& matcher) {
  constexpr int kLongestBound = 128;
  if (matcher.kind == promql::Matcher::Kind::Equal) return std::pair(matcher.value, matcher.value);
  std::pair<std::string, std::string> bounds;
  const bool is_bounded = matcher.kind == promql::Matcher::Kind::Regex &&
                          matcher.regex->PossibleMatchRange(&bounds.first, &bounds.second, kLongestBound);
  return is_bounded && !bounds.first.empty() ? std::optional(bounds) : std::nullopt;
}

}  // namespace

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
  note_change();
  return slot;
}

void SeriesTable::remove_unseen_in(const IntervalSet& times) {
  std::erase_if(order_, [&](Slot slot) {
    if (times.overlaps(series_[slot].seen)) return false;
    slots_.erase(series_[slot].labels.bytes());
    series_[slot] = {};
    free_.push_back(slot);
    note_change();
    return true;
  });
  sorted_ = order_.size();
}

void SeriesTable::sort() {
  if (is_sorted()) return;
  note_change();
  const auto labels_of = [this](Slot slot) { return series_[slot].labels.bytes(); };
  const auto added = order_.begin() + static_cast<std::ptrdiff_t>(std::exchange(sorted_, order_.size()));
  if (!std::ranges::is_sorted(added, order_.end(), {}, labels_of))
    std::ranges::sort(added, order_.end(), {}, labels_of);
  std::ranges::inplace_merge(order_, added, {}, labels_of);
}

void SeriesTable::note_change() {
  ++version_;
  indexes_.clear();
}

const SeriesTable::LabelIndex& SeriesTable::index_of(const std::string& name) const {
  const std::scoped_lock lock(indexing_);
  if (const auto found = indexes_.find(name); found != indexes_.end()) return found->second;
  boost::unordered_flat_map<std::string_view, std::uint32_t> starts;
  std::vector<std::string_view> values;
  values.reserve(order_.size());
  for (const Slot slot : order_) ++starts[values.emplace_back(series_[slot].labels.get(name))];
  auto distinct = starts | std::views::keys | std::ranges::to<std::vector>();
  std::ranges::sort(distinct);
  for (std::uint32_t start = 0; const std::string_view value : distinct) start += std::exchange(starts[value], start);

  LabelIndex index{std::vector<std::uint32_t>(values.size()), starts.size() - starts.count("")};
  for (std::uint32_t place = 0; place < values.size(); ++place) index.places[starts[values[place]]++] = place;
  return indexes_.emplace(name, std::move(index)).first->second;
}

// In order, and with all that match among them.
std::vector<Slot> SeriesTable::candidates(const promql::Matchers& filter) const {
  constexpr std::size_t kFewestIndexed = 256;
  std::optional<std::span<const std::uint32_t>> fewest;
  for (const promql::Matcher& matcher : filter) {
    const auto bounds = order_.size() < kFewestIndexed ? std::nullopt : bounds_of(matcher);
    if (!bounds) continue;
    const std::vector<std::uint32_t>& places = index_of(matcher.name).places;
    const auto value_at = [&](std::uint32_t place) { return series_[order_[place]].labels.get(matcher.name); };
    const std::span within(std::ranges::lower_bound(places, std::string_view(bounds->first), {}, value_at),
                           std::ranges::upper_bound(places, std::string_view(bounds->second), {}, value_at));
    if (within.size() <= (fewest ? fewest->size() : order_.size() / 2)) fewest = within;
  }
  if (!fewest) return order_;
  std::vector<Slot> slots(std::from_range, *fewest);
  if (!std::ranges::is_sorted(slots)) std::ranges::sort(slots);
  for (Slot& slot : slots) slot = order_[slot];
  return slots;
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
  std::vector<Slot> selected = candidates(filter);
  std::erase_if(selected,
                [&](Slot slot) { return !series_[slot].seen.overlaps(span) || !passes(series_[slot].labels); });
  return selected;
}

SeriesTable::Size SeriesTable::size() const {
  constexpr std::size_t kIndexBytes = 80;  // With a few indexes of labels.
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
