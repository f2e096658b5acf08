#pragma once

#include <concepts>
#include <cstddef>
#include <limits>
#include <span>
#include <tuple>

#include "base/time.h"

namespace precis::summary {

struct Sample {
  Time time;
  double value;
};
using Samples = std::span<const Sample>;

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
// Neighbouring doubles differ by at most this share of their size.
inline constexpr double kUlp = std::numeric_limits<double>::epsilon();

// Mergeable state. After a merge it stands for the input of both, as if all had been added to one, up to the order of
// float additions. Samples come in time order, and `later` summarises samples after those seen so far.
template <class S>
concept Summary = std::movable<S> && requires(S state, const S& later, std::span<const typename S::Input> batch) {
  state.add(batch);
  state.merge(later);
  { later.count() } -> std::convertible_to<std::size_t>;
  { later.bytes() } -> std::same_as<std::size_t>;
};

}  // namespace precis::summary
