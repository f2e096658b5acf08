#include "server/history.h"

#include <gtest/gtest.h>

namespace precis::server {
namespace {

const http::Headers kQuiet{{"tenant", "quiet"}};
const http::Headers kNoisy{{"tenant", "noisy"}};

TEST(History, TheIdentityThatHoldsMostGivesWay) {
  constexpr std::size_t kLimit = 100'000;
  History history(kLimit);
  history.record(kQuiet, {"up"}, {}, 0);
  for (std::size_t number = 0; number < 2000; ++number) {
    history.record(kNoisy, {std::to_string(number) + std::string(number * 17 % 40'000, 'x')}, {}, 0);
  }
  const std::vector<History::Query> kept = history.report(kNoisy, 0).queries;
  std::size_t bytes = 0;
  for (const History::Query& query : kept) bytes += query.asked.text.size();
  EXPECT_LT(bytes, kLimit);
  EXPECT_TRUE(kept.front().asked.text.starts_with("1999x") && kept.front().is_cut);
  EXPECT_EQ(history.report(kQuiet, 0).queries.size(), 1);
  EXPECT_FALSE(history.find(kQuiet, kept.front().id));
}

TEST(History, IdentitiesAndTimeAreBounded) {
  History history(1 << 20);
  for (Time now = 0; now < 2 * kHour; now += kSecond) {
    history.record(kQuiet, {"up"}, {}, now);
    history.record({{"request", std::to_string(now)}}, {"up"}, {}, now);
  }
  const Time last = (2 * kHour) - kSecond;
  EXPECT_EQ(history.viewers(last).size(), History::kMostIdentities);
  EXPECT_EQ(history.report(kQuiet, last).ticks.size(), History::kSpan / History::kTick);
  EXPECT_TRUE(history.viewers(last + kHour).empty());
}

TEST(History, RawModeAndFailuresStayOutOfTheUsualTime) {
  History history(1 << 20);
  for (const double time : {900, 2, 4})
    history.record(kQuiet, {"up"}, {.milliseconds = time, .execution = "summary"}, 0);
  history.record(kQuiet, {"up"}, {.milliseconds = 0.1, .failed = true, .execution = "summary"}, 0);
  history.record(kQuiet, {"up"}, {.milliseconds = 50, .is_raw_mode = true, .execution = "forwarded"}, 0);
  const History::Query query = history.report(kQuiet, 0).queries.at(0);
  EXPECT_EQ(query.usual.median(), 4);
  EXPECT_EQ(query.raw.median(), 50);
  EXPECT_EQ(query.requests, 4);
  EXPECT_EQ(query.last.execution, "summary");
}

}  // namespace
}  // namespace precis::server
