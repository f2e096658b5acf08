#include <gtest/gtest.h>

#include <map>
#include <random>

#include "base/archive.h"
#include "metrics/series_table.h"
#include "standalone/watermark.h"

namespace precis::metrics {
namespace {

std::vector<std::string> pieces_of(const auto&... items) {
  std::vector<std::string> pieces;
  const auto gather = [&](std::string_view piece) { pieces.emplace_back(piece); };
  ArchiveWriter archive(gather);
  archive(items...);
  archive.flush();
  return pieces;
}

Result<void> load(const std::vector<std::string>& pieces, auto&... items) {
  std::size_t next = 0;
  const auto source = [&] { return next < pieces.size() ? pieces[next++] : ""; };
  return attempt([&] {
    ArchiveReader archive(source);
    archive(items...);
    archive.finish();
  });
}

TEST(SeriesData, TakesSamplesInAnyOrderAndSurvivesAnArchive) {
  for (std::uint64_t seed = 0; seed < 50; ++seed) {
    std::mt19937_64 chance(seed);
    SeriesData data;
    std::map<Time, double> model;
    for (Time now = 0; now < 2000; now += 3) {
      const Sample sample{chance() % 4 == 0 ? static_cast<Time>(chance() % 2100) : now,
                          static_cast<double>(chance() % 3)};
      const auto [held, is_new] = model.emplace(sample.time, sample.value);
      const auto again = held->second == sample.value ? SeriesData::Added::Repeated : SeriesData::Added::Conflicting;
      ASSERT_EQ(data.add(sample), is_new ? SeriesData::Added::New : again) << seed;
      if (chance() % 100 != 0) continue;
      const std::vector<std::string> pieces = pieces_of(data);
      ASSERT_TRUE(load(pieces, data = SeriesData())) << seed;
    }
    std::vector<Sample> samples;
    data.read(kAllTime, samples);
    ASSERT_TRUE(std::ranges::equal(samples, model, [](Sample sample, const auto& entry) {
      return sample.time == entry.first && sample.value == entry.second;
    })) << seed;
  }
}

TEST(Archive, CarriesNestedValuesAcrossPiecesAndRefusesAnyCut) {
  using Nested = std::map<std::string, std::vector<std::optional<Interval>>>;
  Nested many;
  for (std::int64_t key = 0; key < 50'000; ++key) many[std::to_string(key)] = {Interval{key, 2 * key}, std::nullopt};
  IntervalSet times({1, 5});
  times.add({100, 200});
  Nested many_again;
  IntervalSet times_again;
  const std::vector<std::string> pieces = pieces_of(many, times);
  ASSERT_GT(pieces.size(), 1);
  ASSERT_TRUE(load(pieces, many_again, times_again));
  EXPECT_EQ(many_again, many);
  EXPECT_EQ(times_again.size(), 106);

  const std::string whole = pieces_of(Nested{{"one", {Interval{1, 2}}}}, times).front();
  for (std::size_t size = 0; size < whole.size(); ++size)
    EXPECT_FALSE(load({whole.substr(0, size)}, many_again, times_again));
}

TEST(Watermark, BelievesAJumpOnlyFromASecondSampleAndNeverPassesTheClock) {
  standalone::Watermark mark;
  const auto sealed_after = [&](Time time) {
    mark.note(time);
    mark.advance(10 * kHour, kMinute);
    return mark.sealed_before;
  };
  sealed_after(kHour);
  EXPECT_EQ(sealed_after(kHour + kSecond), kHour + kSecond - kMinute);
  EXPECT_EQ(sealed_after(5 * kHour), kHour + kSecond - kMinute);
  EXPECT_EQ(sealed_after(5 * kHour), (5 * kHour) - kMinute);
  sealed_after(11 * kHour);
  EXPECT_EQ(sealed_after(11 * kHour), (10 * kHour) - kMinute);
}

}  // namespace
}  // namespace precis::metrics
