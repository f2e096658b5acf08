#include "summary/count_min_heap.h"

#include <algorithm>
#include <ranges>

namespace precis::summary {

void CountMinHeap::add(std::span<const Weighted> batch) {
  weights_.add(batch);
  nominate(batch);
}

void CountMinHeap::merge(const CountMinHeap& other) {
  require_same_shape(kFamily, shape(), other.shape());
  weights_.merge(other.weights_);
  cut_ += other.cut_;
  nominate(sorted_by_key(other.candidates_));
}

void CountMinHeap::nominate(std::span<const Weighted> batch) {
  for (const auto [key, weight] : batch) {
    candidates_[key] += weight;
    if (candidates_.size() <= 2 * std::size_t{shape().width}) continue;
    // Each cut takes as much from more than `width` keys, so all cuts together take at most that share from any one.
    auto held = candidates_ | std::views::values | std::ranges::to<std::vector>();
    std::ranges::nth_element(held, held.begin() + shape().width, std::greater());
    const double cut = held[shape().width];
    cut_ += cut;
    erase_if(candidates_, [&](auto& candidate) { return (candidate.second -= cut) <= 0; });
  }
}

std::vector<Weighted> CountMinHeap::top(std::size_t how_many) const {
  std::vector<Weighted> ranked = sorted_by_key(candidates_);
  for (Weighted& candidate : ranked)
    candidate.weight = std::min(candidate.weight + cut_, weights_.weight_of(candidate.key));
  std::ranges::stable_sort(ranked, std::greater(), &Weighted::weight);
  ranked.resize(std::min(how_many, ranked.size()));
  return ranked;
}

std::string CountMinHeap::encode() const {
  Encoder encoder(kFamily, shape());
  weights_.write(encoder);
  encoder.array(sorted_by_key(candidates_));
  encoder.number(std::bit_cast<std::uint64_t>(cut_));
  return encoder.finish();
}

Result<CountMinHeap> CountMinHeap::decode(std::string_view encoded) {
  return decode_with<CountMinHeap>(encoded, [](Decoder& decoder, CountMinHeap& sketch) {
    sketch.weights_.read(decoder);
    const std::vector<Weighted> candidates = decoder.array<Weighted>();
    sketch.cut_ = std::bit_cast<double>(decoder.number());
    decoder.require(sketch.cut_ >= 0 && std::ranges::all_of(candidates, [](Weighted one) { return one.weight >= 0; }),
                    "a weight is negative");
    sketch.nominate(candidates);
  });
}

}  // namespace precis::summary
