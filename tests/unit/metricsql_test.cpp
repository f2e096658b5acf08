#include "promql/metricsql.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include "metrics/query_reply.h"
#include "metrics/spot_check.h"
#include "promql/metricsql_subset.h"
#include "promql/parser.h"
#include "promql/printer.h"
#include "promql/stitching.h"

namespace precis::testing {
namespace {

using namespace promql;

std::string as_promql(const std::string& query) { return print(value_or_fail(parse(query, metricsql::dialect()))); }
Result<Millis> lead(const std::string& query) { return stitchable_lead(query, kMinute, Evaluator::VictoriaMetrics); }

TEST(MetricsQL, ExpandsTemplates) {
  for (const auto& [query, meaning] : {
           std::pair("WITH (w = 1.5h) SUM_over_time(a.b[w] offset -90)", R"(sum_over_time({"a.b"}[90m] offset -90s))"),
           std::pair(R"(with (f = {a="x" + "y"}, g(m) = m{f, b!="c"}) sum_over_time(g(n)[1h]))",
                     R"(sum_over_time(n{a="xy",b!="c"}[1h]))"),
           std::pair("with (l = (b, a), f(x, y) = sum(x) by (y),) f(sum_over_time(m[1h]), l) * 2Ki",
                     "sum by (a, b) (sum_over_time(m[1h])) * 2048"),
           std::pair("with (m = m{a='1'}) with (m = m{b='2'}) -sum_over_time(m[1h])",
                     "0 - sum_over_time(m{a='1',b='2'}[1h])"),
           std::pair("with (f(x) = x + 1) f(count_over_time(m\\-n[1d])) * 0x10",
                     "(count_over_time({'m-n'}[1d]) + 1) * 16"),
       }) {
    EXPECT_EQ(as_promql(query), print(value_or_fail(parse(meaning, {})))) << query;
  }
}

TEST(MetricsQL, FollowsPrecedence) {
  const metricsql::Node node = value_or_fail(metricsql::parse("a or b if c > 1 default -2 ^ 2"));
  EXPECT_EQ(std::tuple(node.text, node.args[0].text, node.args[0].args[0].text, node.args[1].args[1].text),
            std::tuple("default", "if", "or", "^"));
}

TEST(MetricsQL, RefusesWhatIsMalformedOrEndless) {
  for (const char* query : {"", "sum(", "a{b}", "a[5x]", "with (f(x) = x) f(1, 2)", "with (a = 1 a", "'\\q'",
                            "a offset", "with (s = 1) a{b=s}"}) {
    EXPECT_EQ(metricsql::parse(query).error().code, ErrorCode::InvalidArgument) << query;
  }
  std::string doubling = "with (f0(x) = x + x";
  for (int level = 1; level < 40; ++level)
    doubling += fmt::format(", f{}(x) = f{}(x) + f{}(x)", level, level - 1, level - 1);
  EXPECT_EQ(metricsql::parse(doubling + ") f39(a)").error().code, ErrorCode::TooLarge);
  EXPECT_EQ(metricsql::parse(std::string(100'000, '(')).error().code, ErrorCode::TooLarge);
  EXPECT_EQ(metricsql::parse("a @" + std::string(100'000, '-')).error().code, ErrorCode::TooLarge);
}

TEST(Stitching, KnowsHowFarAheadAStepReads) {
  EXPECT_EQ(lead("sum(rate(a offset 1h))"), 0);
  EXPECT_EQ(lead("a + b offset -3i"), 3 * kMinute);
  EXPECT_EQ(lead("max_over_time((a offset -1h)[1d:] offset 10m)"), 50 * kMinute);
  EXPECT_EQ(lead("max_over_time((a offset -2i)[1d:1h] offset -1m)"), (2 * kHour) + kMinute);
}

TEST(Stitching, RefusesStepsThatDependOnTheRange) {
  for (const char* query :
       {"1 + RANGE_sum(a)", "a default 0", "sum(a) by (b) default 0", "a > bool b", "scalar(a)", "new_function(a)",
        "(a, b)", "a @ 5", "histogram_quantile(2, a)", "histogram_quantile(0.5, a) + 1",
        "histogram_quantile(0.5, a) / histogram_quantile(0.5, b)"}) {
    EXPECT_EQ(lead(query).error().code, ErrorCode::Unsupported) << query;
  }
  for (const char* query :
       {"range()", "quantile(time(), a)", "bottomk(1, a)", "label_join(a, 'b', '')", "rate({a='b'}[1m])"}) {
    EXPECT_EQ(stitchable_lead(query, kMinute, Evaluator::Prometheus).error().code, ErrorCode::Unsupported) << query;
  }
}

metrics::QueryReply reply_of(std::string_view old_value, std::string_view new_value) {
  return metrics::parse_query_reply(
      fmt::format(R"({{"data":{{"resultType":"matrix","result":[{{"metric":{{}},"values":[[1,"{}"],[2,"{}"]]}}]}}}})",
                  old_value, new_value));
}

TEST(Comparison, TellsAWrongAnswerFromDataThatMoved) {
  const auto under_live_writes = [](std::string_view old_value) {
    int asked = 0;
    return metrics::lasting_difference(
        reply_of(old_value, "0"), [&] { return reply_of("1", std::to_string(++asked)); },
        [&] { return reply_of(old_value, std::to_string(++asked)); });
  };
  EXPECT_EQ(under_live_writes("1.0000000001"), std::nullopt);
  EXPECT_EQ(under_live_writes("1.0001"), R"({"metric":{}} has "1.0001" at 1, not "1")");
  EXPECT_TRUE(difference(reply_of("1", "1e308"), reply_of("1", "+Inf")));
  EXPECT_TRUE(difference(reply_of("1", "NaN"), reply_of("1", "2")));
}

}  // namespace
}  // namespace precis::testing
