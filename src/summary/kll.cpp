#include "summary/kll.h"

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <ranges>

#include "summary/encoding.h"
#include "summary/sorted_values.h"

namespace precis::summary {
namespace {

constexpr std::size_t kLeastCapacity = 8;
constexpr std::size_t kHeightLimit = 62;
// Sorting many values at once is the fastest way in, and one large compaction errs less than many small ones.
constexpr std::size_t kSortedAtOnce = 2048;

}  // namespace

void Kll::add(std::span<const double> batch) {
  thread_local std::vector<std::uint64_t> keys;
  for (const auto part : batch | std::views::chunk(kSortedAtOnce)) {
    keys.resize(part.size());
    std::ranges::transform(part, keys.begin(), sort_key);
    hwy::VQSort(keys.data(), keys.size(), hwy::SortAscending());
    merge_into(0, keys);
    count_ += keys.size();
    compress();
  }
}

void Kll::merge(const Kll& other) {
  require_same_shape(kFamily, shape_, other.shape_);
  if (&other == this) return merge(Kll(other));
  for (std::size_t height = 0; height < other.levels_.size(); ++height) merge_into(height, other.levels_[height]);
  count_ += other.count_;
  random_ += scatter(other.random_);
  compress();
}

// From the back, in place, and with no branch on the keys, which would be unpredictable.
void Kll::merge_into(std::size_t height, std::span<const std::uint64_t> keys) {
  if (levels_.size() <= height) levels_.resize(height + 1);
  Level& level = levels_[height];
  std::size_t own = level.size();
  std::size_t added = keys.size();
  level.resize(own + added);
  while (own != 0 && added != 0) {
    const bool own_is_larger = level[own - 1] > keys[added - 1];
    level[own + added - 1] = std::max(level[own - 1], keys[added - 1]);
    own -= static_cast<std::size_t>(own_is_larger);
    added -= static_cast<std::size_t>(!own_is_larger);
  }
  std::ranges::copy(keys.first(added), level.begin());
}

// Capacities shrink by a third with each level below the top. Nothing is compacted while the total has room.
void Kll::compress() {
  for (;;) {
    std::size_t held = 0;
    std::size_t room = 0;
    std::size_t lowest_full = 0;
    double ideal = shape_.width;
    for (std::size_t height = levels_.size(); height-- > 0; ideal *= 2.0 / 3) {
      const std::size_t capacity = std::max(kLeastCapacity, static_cast<std::size_t>(ideal));
      held += levels_[height].size();
      room += capacity;
      if (levels_[height].size() >= capacity) lowest_full = height;
    }
    if (held <= room) return;
    compact(lowest_full);
  }
}

// Every other key, from a random start, moves up a level. An odd one stays.
void Kll::compact(std::size_t height) {
  thread_local std::vector<std::uint64_t> promoted;
  Level& level = levels_[height];
  const std::size_t staying = level.size() % 2;
  const std::size_t first = staying + (scatter(++random_) & 1);
  promoted.resize(level.size() / 2);
  for (std::size_t index = 0; index < promoted.size(); ++index) promoted[index] = level[first + (2 * index)];
  // A level that a batch has swollen gives its memory back.
  level = Level(level.begin(), level.begin() + static_cast<std::ptrdiff_t>(staying));
  merge_into(height + 1, promoted);
}

double Kll::quantile(double rank) const {
  if (count_ == 0) return kNaN;
  std::vector<std::pair<std::uint64_t, std::uint64_t>> ranked;  // A key, and how many values lie up to it.
  for (std::size_t height = 0; height < levels_.size(); ++height) {
    const auto sorted = std::ssize(ranked);
    for (const std::uint64_t key : levels_[height]) ranked.emplace_back(key, 1ULL << height);
    std::ranges::inplace_merge(ranked, ranked.begin() + sorted);
  }
  for (std::uint64_t through = 0; auto& [key, weight] : ranked) weight = through += weight;
  const auto value_at = [&](std::uint64_t index) {
    const auto found =
        std::ranges::upper_bound(ranked, std::min(index, count_ - 1), {}, [](auto entry) { return entry.second; });
    return from_sort_key(found->first);
  };
  return interpolate_quantile(rank, count_,
                              [&](std::size_t index) { return std::pair(value_at(index), value_at(index + 1)); });
}

std::size_t Kll::bytes() const {
  std::size_t total = sizeof *this + (levels_.capacity() * sizeof(Level));
  for (const Level& level : levels_) total += level.capacity() * sizeof(std::uint64_t);
  return total;
}

std::string Kll::encode() const {
  Encoder encoder(kFamily, shape_);
  encoder.number(random_);
  encoder.number(levels_.size());
  for (const Level& level : levels_) encoder.array(level);
  return encoder.finish();
}

Result<Kll> Kll::decode(std::string_view encoded) {
  return decode_with<Kll>(encoded, [](Decoder& decoder, Kll& sketch) {
    sketch.random_ = decoder.number();
    const std::uint64_t levels = decoder.number();
    decoder.require(levels <= kHeightLimit, "it has too many levels");
    for (std::size_t height = 0; height < levels; ++height) {
      const Level& level = sketch.levels_.emplace_back(decoder.array<std::uint64_t>());
      decoder.require(std::ranges::is_sorted(level), "a level is not sorted");
      decoder.require(level.size() <= ((1ULL << kHeightLimit) - sketch.count_) >> height, "it counts too many values");
      sketch.count_ += level.size() << height;
    }
  });
}

}  // namespace precis::summary
