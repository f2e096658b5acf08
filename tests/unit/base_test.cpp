#include <atomic>
#include <set>

#include "base/error.h"
#include "base/parallel.h"
#include "base/size.h"
#include "chance.h"

namespace precis::testing {
namespace {

TEST(Duration, ReadsOnlyWhatPrometheusReads) {
  EXPECT_EQ(parse_duration("1h30m"), 90 * kMinute);
  EXPECT_EQ(parse_duration("1y2w3d4h5m6s7ms"), (382 * kDay) + (4 * kHour) + (5 * kMinute) + 6007);
  for (const char* text : {"", "5", "m", "1.5s", "30m1h", "1s1s", "-1s", "1 s", "300y", "99999999999999999999s"}) {
    EXPECT_EQ(parse_duration(text), std::nullopt) << text;
  }
}

TEST(Duration, ReadsWhatItPrints) {
  for_seeds(500, [](Chance& chance) {
    const Millis span = chance.between(0, 1000) * chance.pick<Millis>({1, kSecond, kMinute, kHour, kDay, 7 * kDay});
    EXPECT_EQ(parse_duration(format_duration(span)), span);
  });
}

TEST(Size, TakesBinaryAndDecimalUnits) {
  EXPECT_EQ(parse_size("1GiB"), 1U << 30);
  EXPECT_EQ(parse_size("1.5 mb"), 1'500'000U);
  for (const char* text : {"", "0", "-1MiB", "GiB", "1G", "1e30", "nan"})
    EXPECT_EQ(parse_size(text), std::nullopt) << text;
}

TEST(IntervalSet, AgreesWithASetOfPoints) {
  for_seeds(200, [](Chance& chance) {
    IntervalSet set;
    std::set<std::int64_t> points;
    for (int turn = 0; turn < 30; ++turn) {
      const std::int64_t from = chance.between(-30, 30);
      const Interval span{from, from + chance.between(0, 8)};
      const auto inside = std::distance(points.lower_bound(span.from), points.upper_bound(span.to));
      ASSERT_EQ(set.contains(span), inside == span.size());
      ASSERT_EQ(set.overlaps(span), inside != 0);
      ASSERT_EQ(set.within(span).size(), inside);
      ASSERT_EQ(IntervalSet(span).without(set).size(), span.size() - inside);
      const bool adding = !chance.one_in(3);
      adding ? set.add(span) : set.remove(span);
      for (std::int64_t point = span.from; point <= span.to; ++point) {
        points.erase(point);
        if (adding) points.insert(point);
      }
    }
  });
}

TEST(Parallel, VisitsEachIndexOnceAndPassesOnAFailure) {
  std::vector<std::atomic<int>> visits(10'000);
  parallel_for(visits.size(), 1000, [&](std::size_t index) { ++visits[index]; });
  EXPECT_TRUE(std::ranges::all_of(visits, [](const auto& count) { return count == 1; }));

  const Result<void> failed = attempt([] {
    parallel_for(10'000, 1000, [](std::size_t index) {
      if (index == 7000) fail(ErrorCode::Corrupt, "seven thousand");
    });
  });
  ASSERT_FALSE(failed);
  EXPECT_EQ(failed.error().message, "seven thousand");
}

}  // namespace
}  // namespace precis::testing
