#include <algorithm>
#include <cmath>

#include "chance.h"
#include "summary/count_min_heap.h"
#include "summary/dd_sketch.h"
#include "summary/family.h"
#include "summary/hll.h"
#include "summary/kll.h"
#include "summary/kmv.h"
#include "summary/sizing.h"
#include "summary/sorted_values.h"

namespace precis::testing {
namespace {

using namespace summary;

template <Sketch S>
std::vector<typename S::Input> random_input(std::size_t size, Chance& chance) {
  std::vector<typename S::Input> input(size);
  for (auto& item : input) {
    const std::size_t key = chance.below(1 + chance.below(size));
    if constexpr (std::is_same_v<typename S::Input, Weighted>) {
      item = {scatter(key), static_cast<double>(chance.below(9))};
    } else if constexpr (std::is_same_v<typename S::Input, Hash>) {
      item = scatter(key);
    } else {
      item = static_cast<double>(key) - 3;
    }
  }
  return input;
}

template <Sketch S>
Shape small_shape() {
  return {128, shape_limits(S::kFamily).second.rows == 1 ? 1U : 3U};
}

template <Sketch S>
S sketch_of(std::span<const typename S::Input> input) {
  S sketch(small_shape<S>());
  sketch.add(input);
  return sketch;
}

template <Sketch S>
S merged_at_random(std::span<const typename S::Input> input, Chance& chance) {
  if (input.size() < 2 || chance.one_in(4)) return sketch_of<S>(input);
  const std::size_t cut = chance.below(input.size() + 1);
  S sketch = merged_at_random<S>(input.subspan(cut), chance);
  sketch.merge(merged_at_random<S>(input.first(cut), chance));
  return sketch;
}

template <class S>
class EverySketch : public ::testing::Test {};
using Sketches = ::testing::Types<Kll, DDSketch, Hll, Kmv, CountMin, CountMinHeap, CountSketch>;
TYPED_TEST_SUITE(EverySketch, Sketches);

TYPED_TEST(EverySketch, ReadsBackItsEncoding) {
  for_seeds(60, [](Chance& chance) {
    const auto input = random_input<TypeParam>(chance.pick({0UZ, 1UZ, 10UZ, 100UZ, 5000UZ}), chance);
    const auto sketch = merged_at_random<TypeParam>(input, chance);
    const TypeParam decoded = value_or_fail(TypeParam::decode(sketch.encode()));
    EXPECT_EQ(decoded.encode(), sketch.encode());
    EXPECT_EQ(decoded.count(), input.size());
  });
}

TYPED_TEST(EverySketch, NamesTheCauseOfABadEncoding) {
  for_seeds(200, [](Chance& chance) {
    std::string encoded = sketch_of<TypeParam>(random_input<TypeParam>(chance.below(900), chance)).encode();
    EXPECT_EQ(TypeParam::decode(encoded.substr(0, chance.below(encoded.size()))).error().code, ErrorCode::Corrupt);
    ++encoded[chance.below(encoded.size())];
    EXPECT_TRUE(TypeParam::decode(encoded).error().message.ends_with("is corrupt: it fails its checksum"));
  });
  // With a good checksum, each field is still checked.
  for_seeds(2000, [](Chance& chance) {
    Encoder encoder(TypeParam::kFamily, small_shape<TypeParam>());
    for (std::size_t field = chance.below(14); field > 0; --field)
      encoder.number(chance.pick({0UZ, 0UZ, 0UZ, 1UZ, 40UZ, ~0UZ}));
    Result<TypeParam> decoded = TypeParam::decode(encoder.finish());
    if (!decoded) {
      EXPECT_EQ(decoded.error().code, ErrorCode::Corrupt);
      return;
    }
    const Result<void> merged =
        attempt([&] { decoded->merge(sketch_of<TypeParam>(random_input<TypeParam>(200, chance))); });
    EXPECT_TRUE(merged || merged.error().code == ErrorCode::Undecided);
  });
}

TYPED_TEST(EverySketch, RefusesToMergeAnotherShape) {
  Chance chance(1);
  auto sketch = sketch_of<TypeParam>(random_input<TypeParam>(500, chance));
  const std::string before = sketch.encode();
  const Result<void> merged = attempt([&] { sketch.merge(TypeParam({256, sketch.shape().rows})); });
  ASSERT_FALSE(merged);
  EXPECT_TRUE(merged.error().message.starts_with("cannot merge a " + std::string(name_of(TypeParam::kFamily)) +
                                                 " of width 256"));
  EXPECT_EQ(sketch.encode(), before);
}

TYPED_TEST(EverySketch, IsTinyForLittleInputAndBoundedForMuch) {
  Chance chance(1);
  EXPECT_LT(sketch_of<TypeParam>(random_input<TypeParam>(3, chance)).encode().size(), 120U);
  EXPECT_LT(sketch_of<TypeParam>(random_input<TypeParam>(300'000, chance)).bytes(), 40'000U);
}

template <class S>
class OrderFreeSketch : public ::testing::Test {};
using OrderFreeSketches = ::testing::Types<DDSketch, Hll, Kmv, CountMin, CountSketch>;
TYPED_TEST_SUITE(OrderFreeSketch, OrderFreeSketches);

TYPED_TEST(OrderFreeSketch, IsTheSameInAnyOrderOfMerges) {
  for_seeds(200, [](Chance& chance) {
    auto input = random_input<TypeParam>(33 + chance.below(chance.pick({30UZ, 300UZ, 3000UZ})), chance);
    const std::string at_once = sketch_of<TypeParam>(input).encode();
    std::ranges::shuffle(input, chance.engine());
    EXPECT_EQ(merged_at_random<TypeParam>(input, chance).encode(), at_once);
  });
}

TEST(Encoding, NamesAnotherFamily) {
  EXPECT_EQ(Hll::decode(Kmv({64}).encode()).error().message, "expected a Hll, found a Kmv");
}

TEST(Encoding, StillReadsVersionOne) {
  using namespace std::string_view_literals;
  Encoder encoder(SketchFamily::Kmv, {8});
  encoder.number(3);
  encoder.array(std::vector<Hash>{5, 9});
  const std::string encoded = encoder.finish();
  EXPECT_TRUE(encoded.starts_with("\x01\x03\x08\x01\x03\x02\x05\0\0\0\0\0\0\0\x09\0\0\0\0\0\0\0"sv));
  EXPECT_EQ(value_or_fail(Kmv::decode(encoded)).distinct(), 2);
}

template <class S>
class QuantileSketch : public ::testing::Test {};
using QuantileSketches = ::testing::Types<Kll, DDSketch>;
TYPED_TEST_SUITE(QuantileSketch, QuantileSketches);

TYPED_TEST(QuantileSketch, IsExactForFewValues) {
  EXPECT_TRUE(std::isnan(sketch_of<TypeParam>({}).quantile(0.5)));
  for_seeds(200, [](Chance& chance) {
    const std::vector<double> values = random_input<TypeParam>(1 + chance.below(32), chance);
    std::vector<std::uint64_t> keys;
    for (const double value : values) keys.push_back(sort_key(value));
    const double rank = chance.real();
    EXPECT_EQ(merged_at_random<TypeParam>(values, chance).quantile(rank), quantile_of_keys(rank, keys));
  });
}

TYPED_TEST(QuantileSketch, RanksUnusualValuesAsPromQLDoes) {
  std::vector<double> values;
  for (const double value : {kInfinity, 0.0, -2.0, kNaN, -kInfinity}) values.insert(values.end(), 1000, value);
  const auto sketch = sketch_of<TypeParam>(values);
  EXPECT_TRUE(std::isnan(sketch.quantile(0.1)));
  EXPECT_EQ(sketch.quantile(0.3), -kInfinity);
  EXPECT_NEAR(sketch.quantile(0.5), -2, 0.01);
  EXPECT_EQ(sketch.quantile(0.7), 0);
  EXPECT_EQ(sketch.quantile(0.9), kInfinity);
}

TEST(DDSketch, KeepsItsBoundAtEverySizeOfValue) {
  for_seeds(3000, [](Chance& chance) {
    const Shape shape{chance.pick({1U, 7U, 50U, 8192U})};
    const double value = std::ldexp(chance.pick({1.0, -1.0, 1 + chance.real(), 2 - kUlp}),
                                    static_cast<int>(chance.between(-1021, 1023)));
    DDSketch sketch(shape);
    sketch.add(std::vector(41, value));
    EXPECT_LE(std::abs((sketch.quantile(0.5) / value) - 1), DDSketch::relative_error(shape)) << value;
  });
}

TEST(DDSketch, CountsPastItsNarrowCounters) {
  auto sketch = sketch_of<DDSketch>(std::vector(40'000, 1.0));
  sketch.merge(sketch_of<DDSketch>(std::vector(40'000, 1.0)));
  sketch.merge(sketch_of<DDSketch>(std::vector(20'000, 9.0)));
  sketch = value_or_fail(DDSketch::decode(sketch.encode()));
  EXPECT_NEAR(sketch.quantile(0.79), 1, 0.01);
  EXPECT_NEAR(sketch.quantile(0.81), 9, 0.1);
}

TEST(DDSketch, DeclinesWhatItCannotBound) {
  EXPECT_FALSE(attempt([] { return sketch_of<DDSketch>(std::vector(50, 1e-320)).quantile(0.5); }));
  EXPECT_FALSE(attempt([] { sketch_of<DDSketch>(std::vector(50, 1e-300)).add(std::vector{1.0}); }));
  std::vector values(50, -1.0);
  values.insert(values.end(), 50, 1.0);
  EXPECT_EQ(attempt([&] { return sketch_of<DDSketch>(values).quantile(0.5); }).error().code, ErrorCode::Undecided);
}

TEST(DistinctCounts, AreExactForFewKeys) {
  const std::vector<Hash> keys{scatter(1), scatter(2), scatter(1), 0, ~Hash{0}};
  EXPECT_EQ(sketch_of<Hll>(keys).distinct(), 4);
  EXPECT_EQ(sketch_of<Kmv>(keys).distinct(), 4);
  EXPECT_EQ(sketch_of<Hll>({}).distinct() + sketch_of<Kmv>({}).distinct(), 0);
}

TEST(CountMin, RefusesAWeightThatBreaksItsBound) {
  auto sketch = sketch_of<CountMin>(std::vector<Weighted>{{1, 2}});
  for (const double weight : {-1.0, kNaN, kInfinity}) {
    EXPECT_EQ(attempt([&] { sketch.add(std::vector<Weighted>{{1, 5}, {2, weight}}); }).error().code,
              ErrorCode::Unsupported);
  }
  EXPECT_EQ(sketch.weight_of(1), 2);
  EXPECT_EQ(sketch_of<CountSketch>(std::vector<Weighted>{{1, 2}, {1, -5}}).weight_of(1), -3);
}

TEST(AccuracyTarget, NamesWhatIsOutOfRange) {
  EXPECT_TRUE(AccuracyTarget().is_exact());
  EXPECT_TRUE(AccuracyTarget::max_error(50).accuracy_metric(AccuracyMetric::Absolute).check());
  EXPECT_EQ(AccuracyTarget::max_error(50).check().error().message, "'max_error' must be above 0 and below 1, not 50");
  EXPECT_FALSE(AccuracyTarget::max_error(kNaN).check());
  EXPECT_TRUE(
      AccuracyTarget::max_error(0.1).failure_probability(0).check().error().message.contains("failure_probability"));
}

TEST(Sizing, SaysWhyASketchDoesNotQualify) {
  const auto target = AccuracyTarget::max_error(0.01);
  const auto reason = [](const AccuracyTarget& wanted, std::optional<double> values) {
    return size_for(SketchFamily::Kll, wanted, values).error().message;
  };
  EXPECT_EQ(reason(AccuracyTarget::exact(), 1), "the target is exact");
  EXPECT_TRUE(reason(target.accuracy_metric(AccuracyMetric::Relative), 1).starts_with("its bound is rank"));
  EXPECT_TRUE(reason(target, std::nullopt).contains("not known"));
  EXPECT_TRUE(size_for(SketchFamily::Kll, target.accuracy_scope(AccuracyScope::PerValue), std::nullopt));
  EXPECT_TRUE(size_for(SketchFamily::CountSketch, target.accuracy_metric(AccuracyMetric::L1Share), 1));
  EXPECT_FALSE(size_for(SketchFamily::CountMin, target.accuracy_metric(AccuracyMetric::L2Share), 1));
}

TEST(Sizing, GivesTheNarrowestShapeThatMeetsTheUnionBoundOrSaturates) {
  int saturated = 0;
  for_seeds(300, [&](Chance& chance) {
    const auto family = static_cast<SketchFamily>(chance.below(kSketchNames.size()));
    const double error = chance.pick({0.9, 0.1, 0.01, 0.002, 1e-300});
    const double chance_in_all = chance.pick({0.5, 0.01, 1e-6, 1e-300});
    const double values = chance.pick({1.0, 1000.0});
    const Result<Shape> shape =
        size_for(family, AccuracyTarget::max_error(error).failure_probability(chance_in_all), values);
    if (!shape) {
      EXPECT_GT(failure_probability(family, shape_limits(family).second, error) * values, chance_in_all);
      ++saturated;
      return;
    }
    EXPECT_LE(failure_probability(family, checked_shape(family, *shape), error), chance_in_all / values);
    const Shape narrower{family == SketchFamily::Hll ? shape->width / 2 : shape->width - 1, shape->rows};
    if (narrower.width < shape_limits(family).first.width) return;
    EXPECT_GT(failure_probability(family, narrower, error), chance_in_all / values);
  });
  EXPECT_GT(saturated, 40);
  EXPECT_LT(saturated, 150);
}

template <std::size_t... Index>
std::vector<std::string> binding_table(std::index_sequence<Index...> /*intents*/) {
  std::vector<std::string> rows;
  for (const Intent& intent : {Intent(std::in_place_index<Index>)...}) {
    const Binding binding = summary::bind(intent);
    std::string& row = rows.emplace_back(binding.exact ? name_of(*binding.exact) : "-");
    for (const SketchFamily sketch : binding.sketches) row.append(" ").append(name_of(sketch));
  }
  return rows;
}

TEST(FrequencySketches, CountersWidenBeforeTheyOverflowOrRound) {
  for (const double weight : {1e9, 0.5}) {
    std::vector<Weighted> many;
    for (Hash key = 1; key <= 100; ++key) many.push_back({scatter(key), 0});
    CountMin pane({16, 2});
    pane.add(many);
    CountMin all = pane;
    pane.add(std::array{Weighted{scatter(7), weight}});
    pane = value_or_fail(CountMin::decode(pane.encode()));
    for (int turn = 0; turn < 4; ++turn) all.merge(pane);
    for (int turn = 0; turn < 3; ++turn) pane.add(std::array{Weighted{scatter(7), weight}});
    EXPECT_EQ(all.weight_of(scatter(7)), 4 * weight);
    EXPECT_EQ(pane.weight_of(scatter(7)), 4 * weight);
  }
}

TEST(Binding, DecidesEveryIntent) {
  const std::vector<std::string> expected{
      "-",                          // Other
      "Sum",                        // Sum
      "Sum",                        // Count
      "Sum",                        // Average
      "Extremes",                   // Minimum
      "Extremes",                   // Maximum
      "Moments",                    // Variance
      "Moments",                    // Regression
      "Counter",                    // Increase
      "Counter",                    // Changes
      "Latest",                     // Newest
      "SortedValues Kll DDSketch",  // Quantile
      "- Hll Kmv",                  // DistinctCount
      "- CountMin CountSketch",     // TotalByKey
      "- CountMinHeap",             // HeaviestKeys
      "- CountSketch",              // FrequencyNorm
      "-",                          // HistogramQuantile
  };
  EXPECT_EQ(binding_table(std::make_index_sequence<std::variant_size_v<Intent>>()), expected);
}

}  // namespace
}  // namespace precis::testing
