#pragma once

#include <gtest/gtest.h>

#include <bit>
#include <cstdint>
#include <random>
#include <vector>

#include "base/interval.h"
#include "summary/summary.h"

namespace precis::testing {

using summary::Sample;
using summary::Samples;

// Seeded input for property tests.
class Chance {
 public:
  explicit Chance(std::uint64_t seed) : engine_(seed) {}

  std::int64_t between(std::int64_t least, std::int64_t most) {
    return std::uniform_int_distribution(least, most)(engine_);
  }
  std::size_t below(std::size_t bound) { return engine_() % bound; }
  bool one_in(std::size_t cases) { return below(cases) == 0; }
  double real() { return std::uniform_real_distribution(0.0, 1.0)(engine_); }
  std::mt19937_64& engine() { return engine_; }

  template <class Item>
  Item pick(std::initializer_list<Item> items) {
    return items.begin()[below(items.size())];
  }

  Interval interval(std::int64_t least, std::int64_t most) {
    const std::int64_t from = between(least, most);
    return {from, between(from, most)};
  }

  // In time order, with values of one random kind: whole, decimal, repeated, wide-ranging, or nearly equal.
  std::vector<Sample> samples(std::size_t count, Time start = 0) {
    const std::size_t kind = below(5);
    std::vector<Sample> made;
    for (Time time = start; made.size() < count; time += one_in(8) ? between(1, 2'000'000) : 15'000) {
      const auto whole = static_cast<double>(between(0, 1000));
      const std::array values{whole, whole / 100, static_cast<double>(below(3)),
                              std::ldexp(real() - 0.5, static_cast<int>(below(120))), 1 + (whole * summary::kUlp)};
      made.push_back({time, values.at(kind)});
    }
    return made;
  }

 private:
  std::mt19937_64 engine_;
};

// Runs the check on many seeds, and stops at the first that fails.
template <class Check>
void for_seeds(std::uint64_t count, Check check) {
  for (std::uint64_t seed = 0; seed < count && !::testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(::testing::Message() << "seed " << seed);
    Chance chance(seed);
    check(chance);
  }
}

// In a form in which NaN equals itself.
inline std::vector<std::pair<Time, std::uint64_t>> bits_of(Samples samples) {
  std::vector<std::pair<Time, std::uint64_t>> bits;
  for (const auto& [time, value] : samples) bits.emplace_back(time, std::bit_cast<std::uint64_t>(value));
  return bits;
}

}  // namespace precis::testing
