#pragma once

#include <array>
#include <variant>
#include <vector>

#include "summary/sketch.h"

namespace precis::summary {

// Quantiles with a relative error that always holds, by Masson, Rim and Lee's buckets. The width is the number of
// equal buckets between two powers of two, so finding a value's bucket is integer arithmetic on its bits.
//
// Zeros, infinities and NaN are counted exactly, and NaN ranks lowest, as in PromQL. It is exact up to 32 values.
// The same values give the same estimate in any order of merges. It fails as undecided, and is of no further use,
// once the values of one sign span more than 32,768 buckets.
class DDSketch {
 public:
  using Input = double;
  static constexpr SketchFamily kFamily = SketchFamily::DDSketch;

  explicit DDSketch(Shape shape) : shape_(checked_shape(kFamily, shape)) {}

  static double relative_error(Shape shape);

  void add(std::span<const double> batch);
  void merge(const DDSketch& other);

  // `rank` is in [0, 1]. NaN if it is empty. Fails as undecided if the quantile lies between a negative and a positive
  // value or is subnormal, where no relative bound holds.
  double quantile(double rank) const;

  Shape shape() const { return shape_; }
  std::size_t count() const { return count_; }
  std::size_t bytes() const;
  std::string encode() const;
  static Result<DDSketch> decode(std::string_view encoded);

 private:
  // Counts of the magnitudes of one sign, from bucket `first` on.
  struct Buckets {
    std::uint64_t first = 0;
    // Narrow until the sketch has seen so many values that one count could overflow.
    std::variant<std::vector<std::uint16_t>, std::vector<std::uint64_t>> counts;

    std::size_t size() const;
    std::uint64_t at(std::size_t place) const;
    std::size_t heap_bytes() const;
    void widen();
    void cover(std::uint64_t least, std::uint64_t greatest);
    void add(std::uint64_t bucket, std::uint64_t count);
    void merge(const Buckets& other);
  };
  enum Special : std::uint8_t { NotANumber, NegativeInfinity, Zero, PositiveInfinity };

  void count_more(std::uint64_t values);
  void add_to_buckets(std::span<const double> batch);
  void add_unusual(double value);

  double value_of(std::uint64_t bucket) const;
  double value_at(std::uint64_t index) const;

  Shape shape_;
  std::uint64_t count_ = 0;
  std::vector<double> few_;  // All the values, while they are few.
  Buckets negative_;
  Buckets positive_;
  std::array<std::uint64_t, 4> specials_{};
};
static_assert(Sketch<DDSketch>);

}  // namespace precis::summary
