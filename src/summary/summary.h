#pragma once

#include <concepts>
#include <cstddef>
#include <limits>
#include <span>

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

// Mergeable state. Samples come in time order, and `later` summarises samples after those seen so far. After a
// merge, the state stands for both runs, as if all their samples had been added, up to the order of float additions.
template <class S>
concept Summary = std::movable<S> && std::default_initializable<S> && requires(S state, const S& later, Samples batch) {
  state.add(batch);
  state.merge(later);
  { later.count() } -> std::convertible_to<std::size_t>;
  { later.bytes() } -> std::same_as<std::size_t>;
};

}  // namespace precis::summary
