#include "promql/parser.h"

#include <fmt/format.h>

#include "chance.h"
#include "promql/inputs.h"
#include "promql/lower.h"
#include "promql/number_format.h"
#include "promql/printer.h"

namespace precis::testing {
namespace {

using namespace promql;

Expr parsed(const std::string& query) { return value_or_fail(parse(query, lenient_dialect())); }

std::string random_query(Chance& chance, int depth) {
  const auto inner = [&] { return random_query(chance, depth - 1); };
  const char* selector = chance.pick({"a", "a:b{c='\\'d\\n'}", R"({"a.b", "c d"=~`\d+`})", "sum", "offset{on!='é'}"});
  const char* shift = chance.pick({"", " offset 90s", " offset -1w", " @ 12.345", " @ end() offset 1ms"});
  switch (chance.below(depth == 0 ? 2 : 7)) {
    case 0: return fmt::format("{}{}", selector, shift);
    case 1: return fmt::format("rate({}[1h30m]{})", selector, shift);
    case 2:
      return fmt::format("{} {} {}", inner(), chance.pick({"+", "^", "or", "> bool", "* on (a) group_left ()"}),
                         inner());
    case 3:
      return fmt::format("(({}) {} {})", inner(), chance.pick({"-", "^", "atan2"}),
                         chance.pick({"-2", "NaN", "1e-9", "0x1F"}));
    case 4: return fmt::format("topk {} (3, {})", chance.pick({"", "by (b, a)", "without ()"}), inner());
    case 5: return fmt::format("max_over_time(({})[5m:{}]{})", inner(), chance.pick({"", "7s"}), shift);
    default: return fmt::format("-{}", inner());
  }
}

TEST(Parser, ReadsBackWhatThePrinterWrites) {
  for_seeds(2000, [](Chance& chance) {
    const std::string printed = print(parsed(random_query(chance, 4)));
    EXPECT_EQ(print(parsed(printed)), printed);
  });
}

TEST(Parser, AnswersMangledTextWithATreeOrAnError) {
  int refused = 0;
  for_seeds(5000, [&](Chance& chance) {
    std::string query = random_query(chance, 3);
    const std::size_t place = chance.below(query.size());
    query.replace(place, chance.below(3), chance.pick({"", "(", "[", "\"", "\\", ":", "@", "#", "\xff", "1e", "{"}));
    if (const Result<Expr> expr = parse(query, lenient_dialect())) {
      EXPECT_EQ(print(parsed(print(*expr))), print(*expr));
    } else {
      EXPECT_FALSE(expr.error().message.empty());
      ++refused;
    }
  });
  EXPECT_GT(refused, 2500);
}

TEST(Parser, FollowsPrecedence) {
  for (const auto& [query, meaning] :
       {std::pair("a + b * c", "a + (b * c)"), std::pair("a - b - c", "(a - b) - c"),
        std::pair("a ^ b ^ c", "a ^ (b ^ c)"), std::pair("-a ^ b", "-(a ^ b)"),
        std::pair("a ^ -b * c", "(a ^ (-b)) * c"), std::pair("a or b and c > d", "a or (b and (c > d))")}) {
    EXPECT_EQ(print(parsed(query)), print(parsed(meaning))) << query;
  }
  EXPECT_NE(print(parsed("a - b - c")), print(parsed("a - (b - c)")));
}

TEST(Parser, NamesThePlaceOfAnError) {
  EXPECT_EQ(parse("sum(\n  rate(a))", {}).error().message,
            "parse error at 2:3: argument 1 of rate must be a range vector, not an instant vector");
  EXPECT_EQ(parse(std::string(kQueryBytesLimit + 1, ' '), {}).error().code, ErrorCode::TooLarge);
  EXPECT_EQ(parse(std::string(100'000, '-') + "a", {}).error().code, ErrorCode::TooLarge);
}

TEST(Inputs, ReachThroughOffsetsSubqueriesAndAnchors) {
  const Expr expr = parsed("max_over_time(rate(a[5m] offset 1m)[1h:] offset -10m) + b @ start()");
  const std::vector<Input> inputs = inputs_of(expr, {kDay, 2 * kDay}, {.windows_exclude_start = false});
  ASSERT_EQ(inputs.size(), 2U);
  EXPECT_EQ(inputs[0].at({0, 0}), (Interval{-56 * kMinute, 9 * kMinute}));
  EXPECT_EQ(inputs[0].readers_of({0, 0}), (Interval{-9 * kMinute, 56 * kMinute}));
  EXPECT_EQ(inputs[1].at({0, 0}), (Interval{kDay - (5 * kMinute), kDay}));
}

TEST(Lowering, FindsTheDemandsBelowOperators) {
  const auto demands =
      lower(parsed("sum by (job) (rate(a{b='c'}[1d] offset 1h)) / on (job) d > 1"), kHour, kMinute, {}, {}).demands;
  ASSERT_EQ(demands.size(), 2U);
  EXPECT_EQ(std::tuple(demands[0].source, demands[0].window, demands[0].offset, demands[0].steps()),
            std::tuple("a", kDay, kHour, 61));
  EXPECT_EQ(demands[0].filter, (std::vector<planner::Condition>{{R"(b="c")", "b", true}}));
  EXPECT_EQ(demands[0].grouping, std::vector<std::string>{"job"});
  EXPECT_EQ(summary::exact_family(demands[0].measure().intent), summary::Family::Counter);
  EXPECT_TRUE(demands[1].is_instant);
}

TEST(Numbers, ReadBackExactly) {
  EXPECT_EQ(format_plain(1.2345678901234567e19), "12345678901234567000");
  for_seeds(5000, [](Chance& chance) {
    const double value = std::ldexp(chance.real() - 0.5, static_cast<int>(chance.between(-90, 90)));
    std::array<char, kLongestSampleText> buffer{};
    const std::string text(buffer.data(), format_sample(value, buffer.data()));
    EXPECT_EQ(std::stod(text), value);
    EXPECT_EQ(text.contains('e'), std::abs(value) < 1e-6 || std::abs(value) >= 1e21) << text;
    EXPECT_EQ(std::stod(format_plain(value)), value);
  });
}

}  // namespace
}  // namespace precis::testing
