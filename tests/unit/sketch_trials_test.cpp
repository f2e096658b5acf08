// Seeded trials of each sketch's bound: it fails no more often than stated, and would at half the size.

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "chance.h"
#include "summary/count_min_heap.h"
#include "summary/dd_sketch.h"
#include "summary/hll.h"
#include "summary/kll.h"
#include "summary/kmv.h"
#include "summary/sizing.h"
#include "summary/sorted_values.h"

namespace precis::testing {
namespace {

using namespace summary;

constexpr double kError = 0.05;
constexpr double kFailure = 0.05;
constexpr std::size_t kValues = 20'000;
constexpr std::array kPaneCounts{1UZ, 10UZ, 300UZ, 10'000UZ};

enum class Data : std::uint8_t { Sorted, Reversed, HeavyTailed, Constant, TwoPeaked };
constexpr std::array kAllData{Data::Sorted, Data::Reversed, Data::HeavyTailed, Data::Constant, Data::TwoPeaked};

std::vector<double> generate(Data kind, Chance& chance) {
  std::vector<double> values(kValues + chance.below(kValues));
  for (std::size_t index = 0; index < values.size(); ++index) {
    const std::array by_kind{static_cast<double>(index + 1), static_cast<double>(values.size() - index),
                             1 / std::pow(1 - chance.real(), 2), 42.0,
                             (chance.one_in(3) ? 10 : 5000) * (1 + chance.real())};
    values[index] = by_kind.at(std::to_underlying(kind));
  }
  return values;
}

// Another hash function in each trial. Whole numbers, so that heavy-tailed data repeats its keys.
std::vector<Hash> keys_of(const std::vector<double>& values, Chance& chance) {
  const std::uint64_t salt = chance.engine()();
  std::vector<Hash> keys;
  for (const double value : values) keys.push_back(scatter(std::bit_cast<std::uint64_t>(std::floor(value)) + salt));
  return keys;
}

template <Sketch S>
S build(Shape shape, std::span<const typename S::Input> input, std::size_t panes, Chance& chance) {
  const auto empty = [&] {
    if constexpr (std::is_same_v<S, Kll>)
      return Kll(shape, chance.engine()());
    else
      return S(shape);
  };
  S all = empty();
  for (std::size_t pane = 0; pane < panes; ++pane) {
    const std::size_t first = input.size() * pane / panes;
    S part = empty();
    part.add(input.subspan(first, (input.size() * (pane + 1) / panes) - first));
    all.merge(part);
  }
  return all;
}

struct Tally {
  double failures = 0;
  double checks = 0;

  void add(bool failed) {
    failures += failed ? 1 : 0;
    ++checks;
  }
};

// The highest rate of failure over the kinds of data and the numbers of panes. `by_panes` is false where the number
// cannot matter, so that all trials of one kind count together.
template <class Trial>
double worst_rate(Shape shape, bool by_panes, int trials, Trial trial) {
  std::map<std::pair<Data, std::size_t>, Tally> tallies;
  Chance chance(shape.width);
  for (const Data kind : kAllData) {
    for (const std::size_t panes : kPaneCounts) {
      for (int turn = 0; turn < (panes < 10'000 || by_panes ? trials : 2); ++turn) {
        trial(shape, generate(kind, chance), panes, chance, tallies[{kind, by_panes ? panes : 0}]);
      }
    }
  }
  double worst = 0;
  for (const auto& [key, tally] : tallies) worst = std::max(worst, tally.failures / tally.checks);
  return worst;
}

Shape sized(SketchFamily family, double error = kError) {
  return value_or_fail(size_for(family, AccuracyTarget::max_error(error).failure_probability(kFailure), 1));
}

template <class Trial>
void expect_true_and_tight(SketchFamily family, double error, bool by_panes, int trials, Trial trial) {
  const Shape shape = sized(family, error);
  EXPECT_LE(worst_rate(shape, by_panes, trials, trial), failure_probability(family, shape, error) == 0 ? 0 : kFailure);
  // HyperLogLog has no size between a half and a quarter, so there the least that passes is at least a half.
  const Shape too_small{family == SketchFamily::Hll ? shape.width / 4 : (shape.width - 1) / 2};
  EXPECT_GT(worst_rate(too_small, by_panes, trials, trial), kFailure);
}

template <class Check>
void for_each_rank(std::vector<double> values, Check check) {
  std::ranges::sort(values);
  for (int percent = 1; percent < 100; percent += 2) check(values, percent / 100.0);
}

TEST(Trials, Kll) {
  // Fine enough that the least capacity of a level does not dominate the size.
  static constexpr double kRankError = 0.01;
  expect_true_and_tight(SketchFamily::Kll, kRankError, true, 12,
                        [](Shape shape, const auto& values, auto panes, Chance& chance, Tally& tally) {
                          const Kll sketch = build<Kll>(shape, values, panes, chance);
                          for_each_rank(values, [&](const auto& sorted, double rank) {
                            const auto at = [&](double moved) {
                              return sorted[static_cast<std::size_t>(moved * static_cast<double>(sorted.size() - 1))];
                            };
                            const double estimate = sketch.quantile(rank);
                            tally.add((rank > kRankError && estimate < at(rank - kRankError) * (1 - 1e-12)) ||
                                      (rank + kRankError < 1 && estimate > at(rank + kRankError) * (1 + 1e-12)));
                          });
                        });
}

TEST(Trials, DDSketch) {
  expect_true_and_tight(SketchFamily::DDSketch, kError, false, 2,
                        [](Shape shape, const auto& values, auto panes, Chance& chance, Tally& tally) {
                          const auto sketch = build<DDSketch>(shape, values, panes, chance);
                          for_each_rank(values, [&](const auto& sorted, double rank) {
                            const double truth = interpolate_quantile(rank, sorted.size(), [&](std::size_t index) {
                              return std::pair(sorted[index], sorted[index + 1]);
                            });
                            tally.add(std::abs((sketch.quantile(rank) / truth) - 1) > kError);
                          });
                        });
}

template <Sketch S>
void distinct_trial(Shape shape, const std::vector<double>& values, std::size_t panes, Chance& chance, Tally& tally) {
  std::vector<Hash> keys = keys_of(values, chance);
  const double estimate = build<S>(shape, keys, panes, chance).distinct();
  hwy::VQSort(keys.data(), keys.size(), hwy::SortAscending());
  const auto truth = static_cast<double>(std::ranges::unique(keys).begin() - keys.begin());
  tally.add(std::abs((estimate / truth) - 1) > kError);
}

TEST(Trials, Hll) { expect_true_and_tight(SketchFamily::Hll, kError, false, 60, distinct_trial<Hll>); }

// Its bound has no slack at all, so over 180 trials a rate a little above the stated one is chance.
TEST(Trials, Kmv) {
  const Shape shape = sized(SketchFamily::Kmv);
  EXPECT_LE(worst_rate(shape, false, 60, distinct_trial<Kmv>), kFailure + (3 * std::sqrt(kFailure / 180)));
  EXPECT_GT(worst_rate({(shape.width - 1) / 2}, false, 60, distinct_trial<Kmv>), 2 * kFailure);
}

struct Stream {
  std::vector<Weighted> input;
  Weights truth;
  double l1 = 0;
  double l2 = 0;
};

Stream stream_of(const std::vector<double>& values, double least_weight, Chance& chance) {
  Stream stream;
  for (const Hash key : keys_of(values, chance)) {
    stream.input.push_back({key, least_weight + static_cast<double>(chance.below(4))});
    stream.truth[key] += stream.input.back().weight;
  }
  for (const auto& [key, weight] : stream.truth) {
    stream.l1 += std::abs(weight);
    stream.l2 = std::hypot(stream.l2, weight);
  }
  return stream;
}

// The bounds of the last three are for the worst input there is, so on these they hold with room to spare.
TEST(Trials, CountMin) {
  const auto trial = [](Shape shape, const auto& values, auto panes, Chance& chance, Tally& tally) {
    const Stream stream = stream_of(values, 0, chance);
    const auto sketch = build<CountMin>(shape, stream.input, panes, chance);
    for (const auto& [key, weight] : stream.truth) {
      EXPECT_GE(sketch.weight_of(key), weight);
      tally.add(sketch.weight_of(key) - weight > kError * stream.l1);
    }
  };
  EXPECT_LE(worst_rate(sized(SketchFamily::CountMin), false, 2, trial), kFailure);
  EXPECT_GT(worst_rate({16, 3}, false, 2, trial), kFailure);
}

TEST(Trials, CountSketch) {
  const auto trial = [](Shape shape, const auto& values, auto panes, Chance& chance, Tally& tally) {
    const Stream stream = stream_of(values, -1, chance);
    const auto sketch = build<CountSketch>(shape, stream.input, panes, chance);
    for (const auto& [key, weight] : stream.truth)
      tally.add(std::abs(sketch.weight_of(key) - weight) > kError * stream.l2);
  };
  EXPECT_LE(worst_rate(sized(SketchFamily::CountSketch), false, 2, trial), kFailure);
  EXPECT_GT(worst_rate({400}, false, 2, trial), kFailure);
}

// The worst input is as many equal keys as can each be too heavy to share a counter with. There half the size fails.
template <Sketch S>
void expect_tight_on_the_worst_input(std::size_t heavy_keys) {
  const auto rate = [&](Shape shape) {
    Tally tally;
    for_seeds(40, [&](Chance& chance) {
      std::vector<Weighted> input;
      for (std::size_t key = 0; key < 3000; ++key) input.push_back({chance.engine()(), key < heavy_keys ? 1.0 : 0.0});
      const S sketch = build<S>(shape, input, 10, chance);
      for (const auto [key, weight] : input) tally.add(std::abs(sketch.weight_of(key) - weight) >= 1);
    });
    return tally.failures / tally.checks;
  };
  const Shape shape = sized(S::kFamily);
  EXPECT_LE(rate(shape), kFailure * 1.03);
  EXPECT_GT(rate({shape.width / 2, shape.rows}), kFailure * 1.5);
}

TEST(Trials, CountMinOnItsWorstInput) { expect_tight_on_the_worst_input<CountMin>(19); }
TEST(Trials, CountSketchOnItsWorstInput) { expect_tight_on_the_worst_input<CountSketch>(399); }

TEST(Trials, CountMinHeap) {
  const auto trial = [](Shape shape, const auto& values, auto panes, Chance& chance, Tally& tally) {
    constexpr std::size_t kPlaces = 3;
    Stream stream = stream_of(values, 0, chance);
    const std::vector<Weighted> top = build<CountMinHeap>(shape, stream.input, panes, chance).top(kPlaces);
    bool failed = false;
    double lightest = top.size() < kPlaces ? 0 : kInfinity;
    for (const auto [key, estimate] : top) {
      failed = failed || estimate - stream.truth.at(key) > kError * stream.l1;
      lightest = std::min(lightest, stream.truth.at(key));
      stream.truth.erase(key);
    }
    for (const auto& [key, weight] : stream.truth) failed = failed || weight > lightest + (kError * stream.l1);
    tally.add(failed);
  };
  EXPECT_EQ(worst_rate(sized(SketchFamily::CountMinHeap), false, 6, trial), 0);
  EXPECT_GT(worst_rate({4}, false, 2, trial), kFailure);
}

// The worst input makes each cut take from as few keys as it can.
TEST(Trials, CountMinHeapOnItsWorstInput) {
  const auto overcount = [](Shape shape) {
    Chance chance(1);
    std::vector<Weighted> input;
    const std::size_t round = (2 * shape.width) + 1;
    for (std::size_t key = 0; key <= 500 * round; ++key)
      input.push_back({chance.engine()(), key % round <= shape.width ? 1.0 : 0.0});
    return (build<CountMinHeap>(shape, input, 1, chance).top(1).at(0).weight - 1) / (500.0 * (shape.width + 1));
  };
  const Shape shape = sized(SketchFamily::CountMinHeap);
  EXPECT_LE(overcount(shape), kError);
  EXPECT_GT(overcount({shape.width / 2, shape.rows}), kError);
}

TEST(Trials, TheNormFromACountSketch) {
  const auto trial = [](Shape shape, const auto& values, auto panes, Chance& chance, Tally& tally) {
    const Stream stream = stream_of(values, -1, chance);
    tally.add(std::abs((build<CountSketch>(shape, stream.input, panes, chance).l2_norm() / stream.l2) - 1) > kError);
  };
  const AccuracyTarget target = AccuracyTarget::max_error(kError).failure_probability(kFailure);
  EXPECT_LE(worst_rate(value_or_fail(size_for_norm(target, 1)), false, 6, trial), kFailure);
  EXPECT_GT(worst_rate({200}, false, 6, trial), kFailure);
}

// The two bounds that rest on a fitted tail, far out in that tail.
TEST(Trials, RareFailuresAreAsRareAsStated) {
  constexpr double kRare = 0.001;
  constexpr int kTrials = 8000;
  const auto error_with_that_chance = [&](SketchFamily family, Shape shape) {
    double error = 0.001;
    while (failure_probability(family, shape, error) > kRare) error *= 1.01;
    return error;
  };
  const double distinct_error = error_with_that_chance(SketchFamily::Hll, {64});
  const double rank_error = error_with_that_chance(SketchFamily::Kll, {32});
  Chance chance(1);
  Tally distinct;
  Tally rank;
  std::vector<Hash> keys(1500);
  std::vector<double> values(keys.size());
  for (int trial = 0; trial < kTrials; ++trial) {
    std::ranges::generate(keys, std::ref(chance.engine()));
    std::ranges::copy(keys, values.begin());
    const auto size = static_cast<double>(keys.size());
    distinct.add(std::abs((build<Hll>({64}, keys, 3, chance).distinct() / size) - 1) > distinct_error);
    const double median = build<Kll>({32}, values, 10, chance).quantile(0.5);
    const auto below = std::ranges::count_if(values, [&](double value) { return value < median; });
    rank.add(std::abs((static_cast<double>(below) / size) - 0.5) > rank_error);
  }
  // Three standard deviations above the stated number.
  const double allowed = (kRare * kTrials) + (3 * std::sqrt(kRare * kTrials));
  EXPECT_LE(distinct.failures, allowed);
  EXPECT_LE(rank.failures, allowed);
}

}  // namespace
}  // namespace precis::testing
