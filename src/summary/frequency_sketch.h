#pragma once

#include <boost/unordered/unordered_flat_map.hpp>

#include <cmath>
#include <vector>

#include "summary/encoding.h"

namespace precis::summary {

struct Weighted {
  Hash key;
  double weight;
};

using Weights = boost::unordered_flat_map<Hash, double>;

// In the order of the keys, so that equal contents encode alike.
std::vector<Weighted> sorted_by_key(const Weights& weights);

// The total weight of each key, from rows of counters that each key has one of. The width is the counters in a row.
//
// Count-Min (Cormode and Muthukrishnan) never counts too little, and its error is a share of the L1 norm. That holds
// only for weights of zero or more, so it refuses others. Count Sketch (Charikar, Chen and Farach-Colton) takes either
// sign, and its error is a share of the L2 norm. Both refuse NaN and infinities, and a refused batch changes nothing.
//
// It is exact while the keys take less room than the counters would. The same input gives the same estimates in any
// order of merges, up to the order of float additions.
template <SketchFamily Family>
class FrequencySketch {
 public:
  using Input = Weighted;
  static constexpr SketchFamily kFamily = Family;

  explicit FrequencySketch(Shape shape) : shape_(checked_shape(kFamily, shape)) {}

  void add(std::span<const Weighted> batch);
  void merge(const FrequencySketch& other);

  double weight_of(Hash key) const;
  // The square root of the sum of every key's squared weight.
  double l2_norm() const
    requires(Family == SketchFamily::CountSketch);

  Shape shape() const { return shape_; }
  std::size_t count() const { return count_; }
  std::size_t bytes() const;
  std::string encode() const;
  static Result<FrequencySketch> decode(std::string_view encoded);

  // For a sketch that holds this one.
  void write(Encoder& encoder) const;
  void read(Decoder& decoder);

 private:
  static constexpr bool kSigned = Family == SketchFamily::CountSketch;

  static bool breaks_bound(Weighted entry) { return !std::isfinite(entry.weight) || (!kSigned && entry.weight < 0); }

  void insert(std::span<const Weighted> batch);
  void use_counters();
  void make_room(double more, bool whole);
  bool has_counters() const { return !narrow_.empty() || !counters_.empty(); }
  double counter(std::size_t cell) const { return narrow_.empty() ? counters_[cell] : narrow_[cell]; }
  std::size_t cells() const { return std::size_t{shape_.width} * shape_.rows; }

  Shape shape_;
  std::uint64_t count_ = 0;
  Weights few_;  // All the keys, until there are counters.
  // Counts take half the room, and merge twice as fast, for as long as they fit.
  std::vector<std::int32_t> narrow_;
  double narrow_bound_ = 0;  // No narrow counter is further from zero.
  std::vector<double> counters_;
};

using CountMin = FrequencySketch<SketchFamily::CountMin>;
using CountSketch = FrequencySketch<SketchFamily::CountSketch>;
static_assert(Sketch<CountMin> && Sketch<CountSketch>);

}  // namespace precis::summary
