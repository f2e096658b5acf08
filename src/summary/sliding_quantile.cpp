#include "summary/sliding_quantile.h"

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <bit>

#include "summary/sorted_values.h"

namespace precis::summary {
namespace {

std::size_t ones(std::uint64_t word) { return static_cast<std::size_t>(std::popcount(word)); }
std::size_t lowest_one(std::uint64_t word) { return static_cast<std::size_t>(std::countr_zero(word)); }

}  // namespace

void SlidingQuantile::reset(Samples samples) {
  samples_ = samples;
  begin_ = end_ = cursor_ = before_cursor_ = 0;
  inside_.assign((samples.size() / 64) + 1, 0);
  order_.resize(samples.size());
  places_.resize(samples.size());

  // An index in place of a key's last bits lets the vector sort work on plain words.
  const std::uint64_t index_bits = std::bit_ceil(samples.size()) - 1;
  for (std::size_t index = 0; index < samples.size(); ++index) {
    order_[index] = (sort_key(samples[index].value) & ~index_bits) | index;
  }
  hwy::VQSort(order_.data(), order_.size(), hwy::SortAscending());
  for (std::uint64_t& entry : order_) entry &= index_bits;

  // Values that differ only in those last bits may still be out of order.
  const auto key = [&](std::uint64_t index) { return sort_key(samples[index].value); };
  for (auto wrong = order_.begin();
       (wrong = std::ranges::is_sorted_until(wrong, order_.end(), {}, key)) != order_.end();) {
    const auto alike = std::ranges::equal_range(order_, key(*wrong) & ~index_bits, {},
                                                [&](std::uint64_t index) { return key(index) & ~index_bits; });
    std::ranges::sort(alike, {}, key);
    wrong = alike.end();
  }
  for (std::size_t place = 0; place < order_.size(); ++place)
    places_[order_[place]] = static_cast<std::uint32_t>(place);
}

double SlidingQuantile::quantile(double rank, std::size_t begin, std::size_t end) {
  for (; end_ < end; ++end_) toggle(end_, 1);
  for (; begin_ < begin; ++begin_) toggle(begin_, -1);
  return interpolate_quantile(rank, end - begin, [&](std::size_t index) {
    const std::size_t place = place_of(index);
    return std::pair(value_at(place), value_at(index + 1 < end - begin ? next_place(place) : place));
  });
}

void SlidingQuantile::toggle(std::size_t sample, std::ptrdiff_t change) {
  const std::size_t place = places_[sample];
  inside_[place / 64] ^= 1ULL << place % 64;
  before_cursor_ += place / 64 < cursor_ ? static_cast<std::size_t>(change) : 0;
}

std::size_t SlidingQuantile::place_of(std::size_t index) {
  while (before_cursor_ > index) before_cursor_ -= ones(inside_[--cursor_]);
  while (before_cursor_ + ones(inside_[cursor_]) <= index) before_cursor_ += ones(inside_[cursor_++]);
  std::uint64_t word = inside_[cursor_];
  for (std::size_t skipped = before_cursor_; skipped < index; ++skipped) word &= word - 1;
  return (cursor_ * 64) + lowest_one(word);
}

std::size_t SlidingQuantile::next_place(std::size_t place) const {
  std::size_t word = place / 64;
  std::uint64_t later = inside_[word] & (~1ULL << place % 64);
  while (later == 0) later = inside_[++word];
  return (word * 64) + lowest_one(later);
}

}  // namespace precis::summary
