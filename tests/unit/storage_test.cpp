#include <absl/strings/escaping.h>

#include <map>

#include "chance.h"
#include "metrics/coverage.h"
#include "metrics/series_table.h"
#include "promql/value.h"

namespace precis::testing {
namespace {

using namespace metrics;

std::vector<Sample> decoded(const XorChunk& chunk, Interval span = kAllTime) {
  std::vector<Sample> samples;
  chunk.decode(span, samples);
  return samples;
}

std::vector<Sample> within(Samples samples, Interval span) {
  std::vector<Sample> inside(samples.begin(), samples.end());
  std::erase_if(inside, [&](const Sample& sample) { return !span.contains(sample.time); });
  return inside;
}

TEST(XorChunk, ReadsAChunkThatPrometheusWrote) {
  constexpr Time kStart = 1'700'000'000'000;
  std::string bytes;
  ASSERT_TRUE(
      absl::HexStringToBytes("000580a0abfef9623ff000000000000098753097ffe8003603de000c5efff0000000000004", &bytes));
  const std::vector<Sample> expected{
      {kStart, 1}, {kStart + 15000, 1}, {kStart + 30000, 2}, {kStart + 53192, 3}, {kStart + 68192, promql::kAbsent}};
  EXPECT_EQ(bits_of(decoded(XorChunk({kStart, kStart + 68192}, bytes))), bits_of(expected));
}

TEST(XorChunk, DecodesAnyPartOfWhatItEncodes) {
  for_seeds(2000, [](Chance& chance) {
    std::vector<Sample> samples = chance.samples(1 + chance.below(150), chance.between(-1'000'000, 1'000'000));
    samples[chance.below(samples.size())].value = chance.pick({promql::kAbsent, -0.0, 5e-324, -summary::kInfinity});
    const XorChunk chunk = XorChunk::encode(samples);
    const Interval span = chance.interval(samples.front().time - 10, samples.back().time + 10);
    EXPECT_EQ(bits_of(decoded(chunk)), bits_of(samples));
    EXPECT_EQ(bits_of(decoded(chunk, span)), bits_of(within(samples, span)));
  });
}

// Fuzzing found that such a chunk could be read as samples out of order.
TEST(XorChunk, RefusesTimeThatDoesNotMoveForward) {
  for (const Time second : {1000, 900}) {
    const std::vector<Sample> samples{{500, 1}, {1000, 1}, {second, 1}, {2000, 1}};
    std::vector<Sample> decoded;
    EXPECT_EQ(attempt([&] { XorChunk::encode(samples).decode(kAllTime, decoded); }).error().code, ErrorCode::Corrupt);
  }
}

TEST(XorChunk, RefusesOrSurvivesDamage) {
  for_seeds(3000, [](Chance& chance) {
    const XorChunk chunk = XorChunk::encode(chance.samples(3 + chance.below(100)));
    std::string bytes(chunk.encoded());
    const auto decode = [&](std::string_view damaged) {
      return attempt([&] { return decoded({chunk.times(), damaged}); });
    };
    EXPECT_FALSE(decode(bytes.substr(0, chance.below(bytes.size()))));
    char& byte = bytes[chance.below(bytes.size())];
    byte = static_cast<char>(byte ^ 1 << chance.below(8));
    const auto flipped = decode(bytes);
    EXPECT_TRUE(flipped || flipped.error().code == ErrorCode::Corrupt);
  });
}

// As an upstream might send them: cut anywhere, overhanging the span, and now and then with a chunk twice.
std::vector<XorChunk> chunks_for(Samples truth, Interval span, Chance& chance) {
  const std::vector<Sample> sent =
      within(truth, chance.one_in(4) ? Interval{span.from - 99'000, span.to + 99'000} : span);
  std::vector<XorChunk> chunks;
  for (Samples rest = sent; !rest.empty();) {
    const Samples part = rest.first(std::min(rest.size(), chance.one_in(3) ? 1 + chance.below(50) : 50));
    chunks.push_back(XorChunk::encode(part));
    if (!chance.one_in(40)) rest = rest.subspan(part.size());
  }
  return chunks;
}

TEST(SeriesData, FollowsAChangingSeriesAndReportsEachChange) {
  for_seeds(300, [](Chance& chance) {
    std::vector<Sample> truth = chance.samples(200);
    std::map<Time, double> model;
    SeriesData data;
    for (int turn = 0; turn < 60; ++turn) {
      const Time last = truth.back().time;
      truth.append_range(chance.samples(chance.below(20), last + 1000));
      if (chance.one_in(5)) truth[chance.below(truth.size())].value = -1;
      if (chance.one_in(5)) truth.erase(truth.begin() + chance.between(0, 100));
      if (const auto next = truth.end() - chance.between(1, 30); chance.one_in(5) && next[-1].time + 1 < next->time) {
        truth.insert(next, {next->time - 1, 7});
      }
      const Interval span =
          chance.one_in(2) ? chance.interval(0, last) : Interval{last - chance.between(0, 60'000), kLatest};

      std::map<Time, double> before = model;
      std::erase_if(model, [&](const auto& entry) { return span.contains(entry.first); });
      if (chance.one_in(8)) {
        data.erase(span);
      } else {
        for (const auto& [time, value] : within(truth, span)) model[time] = value;
        std::vector<std::pair<Time, double>> differing;
        std::ranges::set_symmetric_difference(before, model, std::back_inserter(differing));
        const Interval changed = data.replace(span, chunks_for(truth, span, chance));
        ASSERT_EQ(changed.empty(), differing.empty());
        ASSERT_TRUE(changed.empty() || changed == (Interval{differing.front().first, differing.back().first}));
      }
      if (chance.one_in(3)) data.open_tail();

      std::vector<Sample> expected;
      for (const auto& [time, value] : model) expected.push_back({time, value});
      const Interval asked = chance.one_in(2) ? kAllTime : chance.interval(0, truth.back().time);
      std::vector<Sample> held;
      data.read(asked, held);
      ASSERT_EQ(bits_of(held), bits_of(within(expected, asked)));
      ASSERT_EQ(data.last_time(), model.empty() ? kEarliest : model.rbegin()->first);
    }
  });
}

TEST(Coverage, SealsOnlyWhatAReadSawAfterItWasFinal) {
  const Instant first = Clock::now();
  const Instant second = first + std::chrono::seconds(5);
  Coverage coverage;
  coverage.confirm({0, kLatest}, first, /*sealed_before=*/100);
  EXPECT_TRUE(coverage.doubtful({0, 500}, first).empty());
  EXPECT_EQ(coverage.doubtful({0, 500}, second).hull(), (Interval{100, 500}));

  // The upstream has moved on, but a read of the newest part says nothing of the rest.
  coverage.confirm({400, kLatest}, second, /*sealed_before=*/450);
  EXPECT_EQ(coverage.doubtful({0, 500}, second).hull(), (Interval{100, 399}));
  EXPECT_EQ(coverage.followed(), (Interval{450, kLatest}));
  EXPECT_EQ(coverage.as_of({0, 500}), first);
}

TEST(Coverage, NeverFollowsWhatIsSealed) {
  Coverage coverage;
  coverage.confirm({0, kLatest}, Clock::now(), /*sealed_before=*/100);
  coverage.confirm({150, 200}, Clock::now(), /*sealed_before=*/300);
  EXPECT_EQ(coverage.followed(), (Interval{201, kLatest}));
}

TEST(Coverage, CannotCheckWhatItOnceReleased) {
  Coverage coverage;
  coverage.confirm({0, 1000}, Clock::now(), /*sealed_before=*/900);
  coverage.release({0, 500});
  EXPECT_TRUE(coverage.doubtful({0, 800}, Instant::max()).empty());
  // These samples may already hold a change that the derived state has not seen.
  coverage.confirm({0, 100}, Clock::now(), /*sealed_before=*/900);
  EXPECT_EQ(coverage.uncover(kEarliest).hull(), (Interval{0, 500}));
  EXPECT_EQ(coverage.doubtful({0, 1000}, Instant::min()).size(), 1001);
}

TEST(SeriesTable, SelectsWhatMatchesAsSeriesComeAndGo) {
  for_seeds(20, [](Chance& chance) {
    using Kind = promql::Matcher::Kind;
    const auto any_value = [&] { return chance.pick<std::string>({"", "a", "ab", "b", "é", "z\n", "A"}); };
    const auto any_matcher = [&] {
      promql::Matcher matcher{chance.pick<std::string>({"x", "y"}), static_cast<Kind>(chance.below(4)), any_value()};
      if (matcher.kind < Kind::Regex) return matcher;
      matcher.value += chance.pick<std::string>({"", ".*", "|b", ".+", "b?", "|", "[^a]*"});
      matcher.regex = promql::compile_regex(matcher.value, {});
      return matcher;
    };
    SeriesTable table;
    for (int round = 0; round < 4; ++round) {
      table.remove_unseen_in(IntervalSet(chance.interval(0, 100)));
      for (int added = 0; added < 300; ++added) {
        promql::Labels labels;
        labels.append("n", std::to_string(chance.engine()()));
        table[table.add(labels.with("y", any_value()).with("x", any_value()))].seen = chance.interval(0, 100);
      }
      table.sort();
      for (int asked = 0; asked < 30; ++asked) {
        const promql::Matchers filter{any_matcher(), any_matcher()};
        const Interval span = chance.interval(0, 100);
        std::vector<Slot> expected = table.order();
        std::erase_if(expected, [&](Slot slot) {
          return !table[slot].seen.overlaps(span) || !matches(filter, table[slot].labels);
        });
        EXPECT_EQ(table.select(filter, span), expected);
      }
      EXPECT_EQ(table.count_values("x"), 6);
    }
  });
}

}  // namespace
}  // namespace precis::testing
