#include "metrics/rhythm.h"

#include "chance.h"

namespace precis::testing {
namespace {

constexpr Millis kTolerance = 300;

metrics::Rhythm arriving_at(const std::vector<Millis>& times) {
  metrics::Rhythm rhythm;
  for (const Millis time : times) rhythm.arrive(Instant() + clock_span(time), time);
  return rhythm;
}

TEST(Rhythm, FindsAPeriodFromThreeArrivalsDespiteJitterAndBursts) {
  EXPECT_EQ(arriving_at({0, 10'000}).period(kTolerance), std::nullopt);
  EXPECT_EQ(arriving_at({0, 5, 10'090, 10'100, 20'000}).period(kTolerance), 10'000);
  EXPECT_EQ(arriving_at({0, 10'000, 20'000, 27'000}).period(kTolerance), std::nullopt);
}

TEST(Rhythm, FindsThePeriodOfTwoViewers) {
  EXPECT_EQ(arriving_at({0, 3000, 10'000, 13'000, 20'000, 23'000, 30'000, 33'000, 40'000}).period(kTolerance), 10'000);
}

TEST(Rhythm, SeldomSeesAPeriodInRandomArrivals) {
  int seen = 0;
  for_seeds(500, [&](Chance& chance) {
    std::vector<Millis> times{0};
    while (times.size() < 30) times.push_back(times.back() + chance.between(1000, 30'000));
    seen += arriving_at(times).period(kTolerance) ? 1 : 0;
  });
  EXPECT_LT(seen, 25);
}

}  // namespace
}  // namespace precis::testing
