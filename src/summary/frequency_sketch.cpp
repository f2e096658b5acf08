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
  for (; counters_.empty() && !batch.empty(); batch = batch.subspan(1)) {
    few_[batch.front().key] += batch.front().weight;
    if (few_.size() * kCountersPerKey > cells()) use_counters();
  }
  // A row at a time, over as much input as stays in the processor's cache.
  for (const auto part : batch | std::views::chunk(1024)) {
    for (std::size_t row = 0; row < shape_.rows; ++row) {
      const RowHash hash(row, shape_.width);
      for (const auto [key, weight] : part) counters_[hash.cell(key)] += kSigned ? hash.with_sign(key, weight) : weight;
    }
  }
}

template <SketchFamily Family>
void FrequencySketch<Family>::use_counters() {
  counters_.resize(cells());
  insert(sorted_by_key(std::exchange(few_, Weights())));
}

template <SketchFamily Family>
void FrequencySketch<Family>::merge(const FrequencySketch& other) {
  require_same_shape(kFamily, shape_, other.shape_);
  count_ += other.count_;
  if (other.counters_.empty()) return insert(sorted_by_key(other.few_));
  if (counters_.empty()) use_counters();
  add_to(counters_, other.counters_);
}

template <SketchFamily Family>
double FrequencySketch<Family>::weight_of(Hash key) const {
  if (counters_.empty()) return few_.contains(key) ? few_.at(key) : 0;
  std::vector<double> estimates(shape_.rows);
  for (std::size_t row = 0; row < shape_.rows; ++row) {
    const RowHash hash(row, shape_.width);
    estimates[row] = kSigned ? hash.with_sign(key, counters_[hash.cell(key)]) : counters_[hash.cell(key)];
  }
  const auto chosen = estimates.begin() + (kSigned ? shape_.rows / 2 : 0);
  std::ranges::nth_element(estimates, chosen);
  return *chosen;
}

template <SketchFamily Family>
std::size_t FrequencySketch<Family>::bytes() const {
  return sizeof *this + (few_.bucket_count() * (sizeof(Weighted) + 1)) + (counters_.capacity() * sizeof(double));
}

template <SketchFamily Family>
void FrequencySketch<Family>::write(Encoder& encoder) const {
  encoder.number(count_);
  encoder.array(counters_);
  encoder.array(sorted_by_key(few_));
}

template <SketchFamily Family>
void FrequencySketch<Family>::read(Decoder& decoder) {
  count_ = decoder.number();
  counters_ = decoder.array<double>();
  decoder.require(counters_.empty() || counters_.size() == cells(), "its counters do not fit its shape");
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
