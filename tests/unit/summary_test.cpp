#include <algorithm>
#include <numeric>

#include "chance.h"
#include "summary/families.h"
#include "summary/sliding.h"
#include "summary/sliding_quantile.h"

namespace precis::testing {
namespace {

using namespace summary;

template <Summary State>
State whole(Samples samples) {
  State state;
  state.add(samples);
  return state;
}

// Cut at random places, some pieces empty, and merged as a random tree.
template <Summary State>
State merged(Samples samples, Chance& chance) {
  if (chance.one_in(3) || samples.size() < 2) return whole<State>(samples);
  const std::size_t cut = chance.below(samples.size() + 1);
  State state = merged<State>(samples.first(cut), chance);
  state.merge(merged<State>(samples.subspan(cut), chance));
  return state;
}

double sorted_quantile(double rank, Samples samples) {
  std::vector<double> values;
  for (const Sample& sample : samples) values.push_back(sample.value);
  std::ranges::sort(values);
  return interpolate_quantile(rank, values.size(), [&](std::size_t index) {
    return std::pair(values[index], values[std::min(index + 1, values.size() - 1)]);
  });
}

TEST(Sum, AnyOrderLiesWithinItsSlack) {
  int exact = 0;
  for_seeds(2000, [&](Chance& chance) {
    std::vector<Sample> samples = chance.samples(1 + chance.below(200));
    const Sum sum = whole<Sum>(samples);
    std::ranges::shuffle(samples, chance.engine());
    EXPECT_LE(std::abs(whole<Sum>(samples).total().plain - sum.total().plain), sum.plain_slack());
    EXPECT_LE(std::abs(merged<Sum>(samples, chance).total().value() - sum.total().value()), sum.compensated_slack());
    exact += sum.compensated_slack() == 0 ? 1 : 0;
  });
  EXPECT_GT(exact, 1500);
}

TEST(Sum, KeepsWhatPlainAdditionLoses) {
  const Sum sum = whole<Sum>(std::vector<Sample>{{0, 1e100}, {1, 1}, {2, -1e100}});
  EXPECT_EQ(sum.total().plain, 0);
  EXPECT_EQ(sum.total().value(), 1);
  EXPECT_EQ(whole<Sum>(std::vector<Sample>{{0, kInfinity}, {1, 1}}).total().value(), kInfinity);
}

TEST(Extremes, SkipNaNUnlessThereIsNothingElse) {
  Extremes extremes = whole<Extremes>(std::vector<Sample>{{0, kNaN}});
  EXPECT_TRUE(std::isnan(extremes.least()));
  extremes.merge(whole<Extremes>(std::vector<Sample>{{1, 3}, {2, kNaN}, {3, -kInfinity}}));
  EXPECT_EQ(extremes.least(), -kInfinity);
  EXPECT_EQ(extremes.greatest(), 3);
}

TEST(Counter, MergesAcrossResetsAndChanges) {
  for_seeds(500, [](Chance& chance) {
    const std::vector<Sample> samples = chance.samples(1 + chance.below(100));
    std::size_t resets = 0;
    std::size_t changes = 0;
    for (std::size_t index = 1; index < samples.size(); ++index) {
      resets += samples[index].value < samples[index - 1].value ? 1 : 0;
      changes += samples[index].value != samples[index - 1].value ? 1 : 0;
    }
    const auto counter = merged<Counter>(samples, chance);
    EXPECT_EQ(
        std::tuple(counter.count(), counter.resets(), counter.changes(), counter.first().time, counter.last().time),
        std::tuple(samples.size(), resets, changes, samples.front().time, samples.back().time));
    EXPECT_NEAR(counter.lost(), whole<Counter>(samples).lost(), 1e-12 * whole<Sum>(samples).largest_magnitude());
  });
}

TEST(Latest, KeepsTheNewestTwo) {
  for_seeds(300, [](Chance& chance) {
    const std::vector<Sample> samples = chance.samples(chance.below(8));
    EXPECT_EQ(bits_of(merged<Latest>(samples, chance).samples()),
              bits_of(Samples(samples).last(std::min(2UZ, samples.size()))));
  });
}

TEST(Moments, FindALineAndItsVariance) {
  for_seeds(300, [](Chance& chance) {
    std::vector<Sample> samples = chance.samples(2 + chance.below(200), 1'700'000'000'000);
    for (Sample& sample : samples) sample.value = 1e6 + (3 * seconds(sample.time - samples.front().time));
    const auto moments = merged<Moments>(samples, chance);
    EXPECT_NEAR(moments.slope(), 3, 1e-9);
    EXPECT_NEAR(moments.variance() / moments.time_variance(), 9, 1e-8);
    EXPECT_NEAR(moments.mean(), 1e6 + (3 * moments.mean_time_since(samples.front().time)), 1e-7);
  });
}

TEST(SortedValues, GiveTheQuantileOfAFullSort) {
  for_seeds(1000, [](Chance& chance) {
    const std::vector<Sample> samples = chance.samples(1 + chance.below(300));
    const double rank = chance.pick({0.0, 0.5, 0.99, 1.0, chance.real()});
    EXPECT_EQ(merged<SortedValues>(samples, chance).quantile(rank), sorted_quantile(rank, samples));
  });
}

TEST(SlidingQuantile, GivesTheQuantileOfEachWindow) {
  SlidingQuantile sliding;
  for_seeds(300, [&](Chance& chance) {
    const std::vector<Sample> samples = chance.samples(1 + chance.below(600));
    sliding.reset(samples);
    for (std::size_t begin = 0, end = 1; end <= samples.size(); end += chance.below(30)) {
      begin = std::min(begin + chance.below(25), end - 1);
      const double rank = chance.real();
      ASSERT_EQ(sliding.quantile(rank, begin, end),
                sorted_quantile(rank, Samples(samples).subspan(begin, end - begin)));
    }
  });
}

TEST(Sliding, HoldsTheMergeOfItsQueueInOrder) {
  for_seeds(100, [](Chance& chance) {
    const std::vector<Sample> samples = chance.samples(200);
    Sliding<Counter> sliding;
    for (std::size_t begin = 0, end = 0; end < samples.size();) {
      sliding.push(whole<Counter>(Samples(samples).subspan(end++, 1)));
      for (; begin + 1 < end && chance.one_in(2); ++begin) sliding.pop();
      const auto expected = whole<Counter>(Samples(samples).subspan(begin, end - begin));
      const Counter total = sliding.total();
      ASSERT_EQ(std::tuple(total.count(), total.resets(), total.first().time, total.last().time),
                std::tuple(expected.count(), expected.resets(), expected.first().time, expected.last().time));
    }
  });
}

}  // namespace
}  // namespace precis::testing
