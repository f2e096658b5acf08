#pragma once

#include <vector>

#include "summary/sketch.h"

namespace precis::summary {

// Quantiles with an error in rank, by Karnin, Lang and Liberty's compactors. The width is their k.
//
// NaN ranks below every number, as in PromQL. It is exact up to k values. Another order of merges gives another
// estimate, with the same bound.
class Kll {
 public:
  using Input = double;
  static constexpr SketchFamily kFamily = SketchFamily::Kll;

  // Sketches that will be merged need different seeds, or their errors add up instead of cancelling.
  explicit Kll(Shape shape, std::uint64_t seed = 0) : shape_(checked_shape(kFamily, shape)), random_(scatter(seed)) {}

  void reseed(std::uint64_t seed) { random_ += scatter(seed); }

  void add(std::span<const double> batch);
  void merge(const Kll& other);

  // `rank` is in [0, 1]. NaN if it is empty.
  double quantile(double rank) const;

  Shape shape() const { return shape_; }
  std::size_t count() const { return count_; }
  std::size_t bytes() const;
  std::string encode() const;
  static Result<Kll> decode(std::string_view encoded);

 private:
  using Level = std::vector<std::uint64_t>;

  void merge_into(std::size_t height, std::span<const std::uint64_t> keys);
  void compress();
  void compact(std::size_t height);

  Shape shape_;
  std::uint64_t random_;
  std::uint64_t count_ = 0;
  std::vector<Level> levels_;  // Sort keys, sorted. One at height h stands for 2^h values.
};
static_assert(Sketch<Kll>);

}  // namespace precis::summary
