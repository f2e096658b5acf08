#include "summary/frequency_sketch.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "summary/lanes.h"

namespace precis::summary {
namespace {

// A key in the exact form takes about as much room as this many counters.
constexpr std::size_t kCountersPerKey = 4;
constexpr double kNarrowLimit = std::numeric_limits<std::int32_t>::max();

// Where one row puts a key. The keys are hashes already, so a product with the row's own odd number is enough.
class RowHash {
 public:
  RowHash(std::size_t row, std::uint32_t width) : factor_(scatter(row + 1) | 1), first_(row * width), width_(width) {}

  std::size_t cell(Hash key) const { return first_ + ((key * factor_ >> 32) * width_ >> 32); }
  double with_sign(Hash key, double weight) const {
    return std::bit_cast<double>(std::bit_cast<std::uint64_t>(weight) ^ (key * factor_ >> 31 << 63));
  }

 private:
  std::uint64_t factor_;
  std::size_t first_;
  std::uint64_t width_;
};

// The largest magnitude, and whether all are whole numbers.
std::pair<double, bool> extent_of(const auto& weights) {
  double largest = 0;
  bool whole = true;
  for (const double weight : weights) {
    largest = std::max(largest, std::abs(weight));
    whole &= weight == std::trunc(weight);
  }
  return {largest, whole};
}

}  // namespace

std::vector<Weighted> sorted_by_key(const Weights& weights) {
  std::vector<Weighted> sorted;
  for (const auto& [key, weight] : weights) sorted.push_back({key, weight});
  std::ranges::sort(sorted, {}, &Weighted::key);
  return sorted;
}

template <SketchFamily Family>
void FrequencySketch<Family>::add(std::span<const Weighted> batch) {
  const auto unfit = std::ranges::find_if(batch, breaks_bound);
  if (unfit != batch.end()) {
    fail(ErrorCode::Unsupported,
         fmt::format("the bound of a {} does not hold for a weight of {}", name_of(Family), unfit->weight));
  }
  count_ += batch.size();
  insert(batch);
}

template <SketchFamily Family>
void FrequencySketch<Family>::insert(std::span<const Weighted> batch) {
  for (; !has_counters() && !batch.empty(); batch = batch.subspan(1)) {
    few_[batch.front().key] += batch.front().weight;
    if (few_.size() * kCountersPerKey > cells()) use_counters();
  }
  // A row at a time, over as much input as stays in the processor's cache.
  for (const auto part : batch | std::views::chunk(1024)) {
    if (!narrow_.empty()) {
      const auto [largest, whole] = extent_of(part | std::views::transform(&Weighted::weight));
      make_room(largest * static_cast<double>(part.size()), whole);
    }
    const auto add_rows = [&]<class Counter>(std::vector<Counter>& counters) {
      for (std::size_t row = 0; row < shape_.rows; ++row) {
        const RowHash hash(row, shape_.width);
        for (const auto [key, weight] : part)
          counters[hash.cell(key)] += static_cast<Counter>(kSigned ? hash.with_sign(key, weight) : weight);
      }
    };
    narrow_.empty() ? add_rows(counters_) : add_rows(narrow_);
  }
}

template <SketchFamily Family>
void FrequencySketch<Family>::use_counters() {
  narrow_.resize(cells());
  insert(sorted_by_key(std::exchange(few_, Weights())));
}

// Widens the counters unless each can take this much more.
template <SketchFamily Family>
void FrequencySketch<Family>::make_room(double more, bool whole) {
  narrow_bound_ += more;
  if (narrow_.empty() || (whole && narrow_bound_ <= kNarrowLimit)) return;
  counters_.assign_range(std::exchange(narrow_, std::vector<std::int32_t>()));
}

template <SketchFamily Family>
void FrequencySketch<Family>::merge(const FrequencySketch& other) {
  require_same_shape(kFamily, shape_, other.shape_);
  count_ += other.count_;
  if (!other.has_counters()) return insert(sorted_by_key(other.few_));
  if (!has_counters()) use_counters();
  make_room(other.narrow_bound_, other.counters_.empty());
  if (!narrow_.empty()) return add_to(narrow_, other.narrow_);
  other.narrow_.empty() ? add_to(counters_, other.counters_) : add_to(counters_, other.narrow_);
}

template <SketchFamily Family>
double FrequencySketch<Family>::weight_of(Hash key) const {
  if (!has_counters()) return few_.contains(key) ? few_.at(key) : 0;
  std::vector<double> estimates(shape_.rows);
  for (std::size_t row = 0; row < shape_.rows; ++row) {
    const RowHash hash(row, shape_.width);
    estimates[row] = kSigned ? hash.with_sign(key, counter(hash.cell(key))) : counter(hash.cell(key));
  }
  const auto chosen = estimates.begin() + (kSigned ? shape_.rows / 2 : 0);
  std::ranges::nth_element(estimates, chosen);
  return *chosen;
}

template <SketchFamily Family>
double FrequencySketch<Family>::l2_norm() const
  requires(Family == SketchFamily::CountSketch)
{
  const auto norm = [](const auto& weights) {
    return std::sqrt(
        std::ranges::fold_left(weights, 0.0, [](double sum, double weight) { return sum + (weight * weight); }));
  };
  if (!has_counters()) return norm(sorted_by_key(few_) | std::views::transform(&Weighted::weight));
  const auto counters =
      std::views::iota(0UZ, cells()) | std::views::transform([&](std::size_t cell) { return counter(cell); });
  auto estimates =
      counters | std::views::chunk(shape_.width) | std::views::transform(norm) | std::ranges::to<std::vector>();
  std::ranges::nth_element(estimates, estimates.begin() + (shape_.rows / 2));
  return estimates[shape_.rows / 2];
}

template <SketchFamily Family>
std::size_t FrequencySketch<Family>::bytes() const {
  return sizeof *this + (few_.bucket_count() * (sizeof(Weighted) + 1)) + (narrow_.capacity() * sizeof(std::int32_t)) +
         (counters_.capacity() * sizeof(double));
}

template <SketchFamily Family>
void FrequencySketch<Family>::write(Encoder& encoder) const {
  encoder.number(count_);
  encoder.array(narrow_);
  encoder.array(counters_);
  encoder.array(sorted_by_key(few_));
}

template <SketchFamily Family>
void FrequencySketch<Family>::read(Decoder& decoder) {
  count_ = decoder.number();
  narrow_ = decoder.array<std::int32_t>();
  narrow_bound_ = extent_of(narrow_).first;
  counters_ = decoder.array<double>();
  decoder.require(!has_counters() ||
                      (std::max(narrow_.size(), counters_.size()) == cells() && narrow_.empty() != counters_.empty()),
                  "its counters do not fit its shape");
  const std::vector<Weighted> few = decoder.array<Weighted>();
  decoder.require(std::ranges::none_of(few, breaks_bound), "a weight is out of range");
  insert(few);
}

template <SketchFamily Family>
std::string FrequencySketch<Family>::encode() const {
  Encoder encoder(kFamily, shape_);
  write(encoder);
  return encoder.finish();
}

template <SketchFamily Family>
Result<FrequencySketch<Family>> FrequencySketch<Family>::decode(std::string_view encoded) {
  return decode_with<FrequencySketch>(encoded, [](Decoder& decoder, FrequencySketch& sketch) { sketch.read(decoder); });
}

template class FrequencySketch<SketchFamily::CountMin>;
template class FrequencySketch<SketchFamily::CountSketch>;

}  // namespace precis::summary
