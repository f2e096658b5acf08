#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

#include "summary/compensated.h"
#include "summary/extremes.h"

namespace precis::summary {

// Sum and count. It also knows how far a sum of the same values in any other order could lie from this one.
class Sum {
 public:
  using Input = Sample;

  void add(double value) {
    total_.add(value);
    range_.add(value);
    grain_ = std::min(grain_, grain_of(value));
  }
  void add(Samples batch) {
    for (const Sample& sample : batch) add(sample.value);
  }
  void merge(const Sum& later) {
    total_.correction += later.total_.correction;
    total_.add(later.total_.plain);
    range_.merge(later.range_);
    grain_ = std::min(grain_, later.grain_);
  }

  std::size_t count() const { return range_.count(); }
  static std::size_t bytes() { return sizeof(Sum); }
  const Compensated& total() const { return total_; }
  bool constant() const { return range_.least() == range_.greatest() && !std::isnan(total_.plain); }
  const Extremes& range() const { return range_; }
  double largest_magnitude() const { return std::max(std::abs(range_.least()), std::abs(range_.greatest())); }

  // How far `total().plain` can lie from an ordinary sum in another order.
  double plain_slack() const {
    if (!std::isfinite(total_.plain)) return overflow_slack();
    if (count() <= 2 || magnitudes() < std::ldexp(1, grain_ + 53)) return 0;
    return static_cast<double>(count()) * kUlp * magnitudes();
  }

  // How far `total().value()` can lie from a compensated sum in another order. While the corrections add up without
  // rounding, every order gives the correctly rounded sum.
  double compensated_slack() const {
    if (!std::isfinite(total_.plain)) return overflow_slack();
    const double corrections = static_cast<double>(count()) * kUlp * magnitudes();
    if (corrections < std::ldexp(1, grain_ + 53)) return 0;
    return kUlp * (std::abs(total_.value()) + (static_cast<double>(count()) * corrections));
  }

  auto fields(this auto& self) { return std::tie(self.total_, self.range_, self.grain_); }

 private:
  static constexpr int kCoarsest = 2048;

  // The exponent of the largest power of two that divides the value.
  static int grain_of(double value) {
    const auto bits = std::bit_cast<std::uint64_t>(value);
    const int grain = static_cast<int>(bits >> 52 & 0x7FF) - 1075 + std::countr_zero(bits | 1ULL << 52);
    return value == 0 ? kCoarsest : grain;
  }

  // At least the sum of the values' magnitudes.
  double magnitudes() const {
    const bool one_sign = range_.least() >= 0 || range_.greatest() <= 0;
    return one_sign ? std::abs(total_.plain) : static_cast<double>(count()) * largest_magnitude();
  }

  // An infinite or NaN input decides the sum in any order; whether finite values overflow can depend on it.
  double overflow_slack() const {
    const double largest = largest_magnitude();
    return std::isfinite(largest) && std::isinf(largest * static_cast<double>(count())) ? kInfinity : 0;
  }

  Compensated total_;
  Extremes range_;
  int grain_ = kCoarsest;
};
static_assert(Summary<Sum>);

}  // namespace precis::summary
