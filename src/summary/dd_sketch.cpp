#include "summary/dd_sketch.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "summary/encoding.h"
#include "summary/lanes.h"
#include "summary/sorted_values.h"

namespace precis::summary {
namespace {

constexpr std::size_t kFew = 32;
// A double's bits, read as a number, grow by 2^52 with each power of two and evenly in between. The last 20 are dropped
// so that a product with the width fits.
constexpr int kDroppedBits = 20;
constexpr int kFractionBits = 52 - kDroppedBits;
constexpr std::uint64_t kOctaves = 2047;
// The buckets of one sign lie in one array, from the least to the greatest.
constexpr std::uint64_t kBucketLimit = 1 << 15;

std::uint64_t bucket_of(double magnitude, std::uint32_t width) {
  return (std::bit_cast<std::uint64_t>(magnitude) >> kDroppedBits) * width >> kFractionBits;
}

}  // namespace

// The first bucket of an octave is the widest for its values. The margin covers the dropped bits, and input that
// is off in its last ones.
double DDSketch::relative_error(Shape shape) { return (1 / ((2.0 * shape.width) + 1)) + 0x1p-25; }

// The harmonic mean of a bucket's ends is equally far from both, in proportion.
double DDSketch::value_of(std::uint64_t bucket) const {
  if (bucket < shape_.width) fail(ErrorCode::Undecided, "the quantile is a subnormal number");
  const double width = shape_.width;
  const double low = width + static_cast<double>(bucket % shape_.width);
  const int octave = static_cast<int>(bucket / shape_.width) - 1023;
  return std::ldexp(2 * low * (low + 1) / ((2 * low) + 1) / width, octave);
}

std::size_t DDSketch::Buckets::size() const {
  return std::visit([](const auto& own) { return own.size(); }, counts);
}

std::uint64_t DDSketch::Buckets::at(std::size_t place) const {
  return std::visit([&](const auto& own) -> std::uint64_t { return own[place]; }, counts);
}

std::size_t DDSketch::Buckets::heap_bytes() const {
  return std::visit([](const auto& own) { return own.capacity() * sizeof(own[0]); }, counts);
}

void DDSketch::Buckets::widen() {
  if (const auto* narrow = std::get_if<0>(&counts)) counts = std::vector<std::uint64_t>(narrow->begin(), narrow->end());
}

void DDSketch::Buckets::cover(std::uint64_t least, std::uint64_t greatest) {
  if (size() == 0) first = least;
  const std::uint64_t before = first - std::min(first, least);
  const std::uint64_t wanted = std::max(first + size(), greatest + 1) - first + before;
  if (wanted > kBucketLimit) fail(ErrorCode::Undecided, "the values span too many powers of two for a DDSketch");
  first -= before;
  std::visit(
      [&](auto& own) {
        // Doubling would waste much of a sketch's memory.
        if (wanted > own.capacity()) own.reserve(wanted + (wanted / 16));
        own.insert(own.begin(), before, 0);
        own.resize(wanted);
      },
      counts);
}

void DDSketch::Buckets::add(std::uint64_t bucket, std::uint64_t count) {
  if (bucket - first >= size()) cover(bucket, bucket);
  std::visit([&]<class Count>(std::vector<Count>& own) { own[bucket - first] += static_cast<Count>(count); }, counts);
}

void DDSketch::Buckets::merge(const Buckets& other) {
  if (other.size() == 0) return;
  cover(other.first, other.first + other.size() - 1);
  std::visit(
      [&]<class Own, class Other>(std::vector<Own>& own, const std::vector<Other>& others) {
        if constexpr (sizeof(Own) >= sizeof(Other))
          add_to(std::span(own).subspan(other.first - first), std::span(others));
      },
      counts, other.counts);
}

void DDSketch::count_more(std::uint64_t values) {
  count_ += values;
  if (count_ <= std::numeric_limits<std::uint16_t>::max()) return;
  negative_.widen();
  positive_.widen();
}

void DDSketch::add(std::span<const double> batch) {
  count_more(batch.size());
  if (count_ <= kFew) {
    few_.append_range(batch);
    return;
  }
  add_to_buckets(std::exchange(few_, std::vector<double>()));
  add_to_buckets(batch);
}

void DDSketch::add_to_buckets(std::span<const double> batch) {
  const std::uint32_t width = shape_.width;
  const auto add_each = [&](auto& counts) {
    for (const double value : batch) {
      // Anything but a positive number that has a bucket already takes the long way.
      const std::uint64_t index = bucket_of(value, width) - positive_.first;
      if (index < counts.size() && value > 0) [[likely]] {
        ++counts[index];
      } else {
        add_unusual(value);
      }
    }
  };
  std::visit(add_each, positive_.counts);
}

void DDSketch::add_unusual(double value) {
  if (std::isnan(value) || value == 0) {
    ++specials_[value == 0 ? Zero : NotANumber];
  } else if (std::isinf(value)) {
    ++specials_[value < 0 ? NegativeInfinity : PositiveInfinity];
  } else {
    (value < 0 ? negative_ : positive_).add(bucket_of(std::abs(value), shape_.width), 1);
  }
}

void DDSketch::merge(const DDSketch& other) {
  require_same_shape(kFamily, shape_, other.shape_);
  if (other.count_ <= kFew) return add(std::vector(other.few_));
  count_more(other.count_);
  add_to_buckets(std::exchange(few_, std::vector<double>()));
  negative_.merge(other.negative_);
  positive_.merge(other.positive_);
  std::ranges::transform(specials_, other.specials_, specials_.begin(), std::plus());
}

double DDSketch::value_at(std::uint64_t index) const {
  const auto within = [&](std::uint64_t count) { return std::exchange(index, index - count) < count; };
  if (within(specials_[NotANumber])) return kNaN;
  if (within(specials_[NegativeInfinity])) return -kInfinity;
  for (std::size_t place = negative_.size(); place-- > 0;) {
    if (within(negative_.at(place))) return -value_of(negative_.first + place);
  }
  if (within(specials_[Zero])) return 0;
  for (std::size_t place = 0; place < positive_.size(); ++place) {
    if (within(positive_.at(place))) return value_of(positive_.first + place);
  }
  return kInfinity;
}

double DDSketch::quantile(double rank) const {
  if (count_ == 0) return kNaN;
  if (count_ <= kFew) {
    auto keys = few_ | std::views::transform(sort_key) | std::ranges::to<std::vector>();
    return quantile_of_keys(rank, keys);
  }
  return interpolate_quantile(rank, count_, [&](std::size_t index) {
    const std::pair neighbours(value_at(index), value_at(std::min<std::uint64_t>(index + 1, count_ - 1)));
    if (neighbours.first < 0 && neighbours.second > 0) {
      fail(ErrorCode::Undecided, "the quantile lies between a negative and a positive value");
    }
    return neighbours;
  });
}

std::size_t DDSketch::bytes() const {
  return sizeof *this + (few_.capacity() * sizeof(double)) + negative_.heap_bytes() + positive_.heap_bytes();
}

std::string DDSketch::encode() const {
  Encoder encoder(kFamily, shape_);
  encoder.array(few_);
  for (const std::uint64_t count : specials_) encoder.number(count);
  for (const Buckets* side : {&negative_, &positive_}) {
    encoder.number(side->first);
    encoder.number(side->size());
    for (std::size_t place = 0; place < side->size(); ++place) encoder.number(side->at(place));
  }
  return encoder.finish();
}

Result<DDSketch> DDSketch::decode(std::string_view encoded) {
  return decode_with<DDSketch>(encoded, [](Decoder& decoder, DDSketch& sketch) {
    const auto counted = [&] {
      const std::uint64_t count = decoder.number();
      decoder.require(count < (1ULL << 62) - sketch.count_, "it counts too many values");
      sketch.count_more(count);
      return count;
    };
    sketch.few_ = decoder.array<double>();
    for (std::uint64_t& count : sketch.specials_) count = counted();
    const std::uint64_t buckets = kOctaves * sketch.shape_.width;
    for (Buckets* side : {&sketch.negative_, &sketch.positive_}) {
      side->first = decoder.number();
      const std::uint64_t size = decoder.number();
      decoder.require(side->first < buckets && size <= std::min(kBucketLimit, buckets - side->first),
                      "a bucket is out of range");
      if (size > 0) side->cover(side->first, side->first + size - 1);
      for (std::uint64_t place = 0; place < size; ++place) side->add(side->first + place, counted());
    }
    decoder.require(sketch.count_ == 0 ? sketch.few_.size() <= kFew : sketch.few_.empty() && sketch.count_ > kFew,
                    "its form does not fit its count");
    sketch.count_ += sketch.few_.size();
  });
}

}  // namespace precis::summary
