// Each sharing rule, with a case in which it must not fire, and the search against its oracle.

#include <fmt/format.h>

#include "chance.h"
#include "metrics/declarations.h"
#include "planner/account.h"
#include "planner/exhaustive.h"
#include "planner/plan.h"
#include "planner/search.h"

namespace precis::testing {
namespace {

using namespace planner;
using summary::AccuracyMetric;
using summary::AccuracyTarget;
namespace intent = summary::intent;

const AccuracyTarget kOnePercent = AccuracyTarget::max_error(0.01);

Facts facts_with(Volume volume) {
  return {
      {{"m", {.volume = volume, .distinct = {{"job", 10}, {"pod", 4}, {"zone", 3}}}},
       {"t", {.distinct = {{"a", 5}, {"b", 4}, {"user", 1e6}}, .rows_per_second = 1e5, .columns = {{"a", "INT"}}}}}};
}

const Facts kSparse = facts_with({1000, 15 * kSecond});
const Facts kDense = facts_with({100, 10});

Query promql(const std::string& text, AccuracyTarget accuracy = {}, std::optional<Millis> every = kMinute,
             Millis range = 0, Millis step = 0) {
  return metrics::lower_declared({.name = text,
                                  .text = text,
                                  .every = every,
                                  .range = range,
                                  .step = step,
                                  .max_latency_ms = {},
                                  .accuracy = accuracy,
                                  .pin = {}},
                                 {});
}

Query users_by(Keys keys, Millis window = 15 * kMinute, double error = 0.05) {
  const auto target = AccuracyTarget::max_error(error).accuracy_scope(summary::AccuracyScope::PerValue);
  const Demand demand{.kind = SourceKind::Table,
                      .source = "t",
                      .grouping = std::move(keys),
                      .measures = {{intent::DistinctCount{}, "", {"user"}, target}},
                      .window = window};
  return {.name = "users", .demands = {demand}, .every = kMinute, .accuracy = target, .is_sql = true};
}

Plan planned(const std::vector<Query>& queries, const Facts& facts = kSparse, const Deployment& deployment = {}) {
  Plan found = value_or_fail(plan(queries, facts, deployment, {.explain = true}));
  EXPECT_TRUE(found.search.optimal);
  return found;
}

const Choice& choice(const Plan& plan, std::size_t query = 0) { return plan.queries.at(query).demands.at(0).choice; }

std::string reason_against(const QueryPlan& plan, std::string_view candidate) {
  const auto found = std::ranges::find(plan.rejected, candidate, &Rejection::candidate);
  return found == plan.rejected.end() ? "" : found->reason;
}

TEST(Plan, KeepsStepsForADashboardAndPanesForALongWindow) {
  const Plan dashboard = planned({promql("sum(rate(m[5m]))", {}, kMinute, kDay, kMinute)});
  EXPECT_EQ(choice(dashboard), (Choice{.materialization = Materialization::Kept}));
  EXPECT_FALSE(dashboard.summaries.at(0).form);
  EXPECT_LT(dashboard.cost_per_second * 10, dashboard.raw_cost_per_second);
  EXPECT_EQ(planned({promql("sum(rate(m[1d]))")}).summaries.at(0).form.value().name(), "Counter");
}

TEST(Plan, LeavesAShortInstantQueryToTheRawEngineAndKnowsHowToServeItAnyway) {
  const Plan found = planned({promql("rate(m[1m])")});
  EXPECT_FALSE(found.queries[0].served);
  EXPECT_EQ(found.cost_per_second, found.raw_cost_per_second);
  EXPECT_EQ(choice(found), Choice());
}

TEST(Plan, RefreshesInTheBackgroundWhenThatIsFreeOrLatencyDemandsIt) {
  Query query = promql("sum(rate(m[1d]))", {}, 10 * kSecond);
  EXPECT_EQ(choice(planned({query})).materialization, Materialization::Kept);
  EXPECT_NE(choice(planned({query}, kSparse, {.query_time_results_retained = false})).materialization,
            Materialization::Kept);
  EXPECT_EQ(choice(planned({query}, kSparse, {.max_staleness = 30 * kSecond})).materialization,
            Materialization::Ingestion);
  query.max_latency_ms = 3;
  const Plan prompt = planned({query});
  EXPECT_EQ(choice(prompt).materialization, Materialization::Ingestion);
  EXPECT_LE(prompt.queries[0].latency, 3e6);
  EXPECT_TRUE(reason_against(prompt.queries[0], "raw engine").contains("max_latency_ms allows 3 ms"));
}

TEST(Plan, WithNoRawDataBuildsPanesThatDivideEveryWindowAsSamplesArrive) {
  const Deployment no_raw{.raw_data_retained = false};
  const Plan found = planned({promql("rate(m[7m])", {}, 140 * kSecond), promql("sum(m)")}, kSparse, no_raw);
  EXPECT_EQ(std::pair(choice(found).materialization, 140 * kSecond % choice(found).pane),
            std::pair(Materialization::Ingestion, Millis{0}));
  EXPECT_EQ(choice(found, 1).forms.at(0).name(), "Latest");
  const std::string failure = plan(std::vector{promql("mad_over_time(m[5m])")}, kSparse, no_raw).error().message;
  EXPECT_TRUE(failure.contains("query 'mad_over_time(m[5m])'") && failure.contains("raw_data_retained is false"))
      << failure;
}

TEST(Plan, ADiskPriceMakesAPushedSourceGiveUpItsRawData) {
  Facts facts = kSparse;
  facts.sources["m"].pushed = true;
  const std::vector queries{promql("rate(m[30d])", {}, kDay)};
  EXPECT_GT(planned(queries, facts, {.prices = {.cpu_second = 1, .memory_gib_second = 1e3}}).usage.disk, 0);
  EXPECT_EQ(planned(queries, facts, {.prices = {.cpu_second = 1, .memory_gib_second = 1e3, .disk_gib_second = 1e3}})
                .usage.disk,
            0);
}

TEST(Plan, SketchesOnlyWhatAsksForItAndSaysWhy) {
  const std::string p99 = "quantile_over_time(0.99, m[1h])";
  const Plan exact = planned({promql(p99)}, kDense);
  EXPECT_FALSE(exact.queries[0].guarantee);
  EXPECT_EQ(reason_against(exact.queries[0], "Kll"), "the target is exact");
  const Plan ranked = planned({promql(p99, kOnePercent.accuracy_metric(AccuracyMetric::Rank))}, kDense);
  EXPECT_EQ(ranked.summaries.at(0).form.value().name(), "Kll");
  EXPECT_EQ(reason_against(ranked.queries[0], "DDSketch"), "its bound is relative, and the target asks for rank");
}

TEST(Plan, ASmallGainCausesNoSwitchAndALargeOneDoes) {
  std::vector queries{promql("sum(rate(m[1d]))")};
  const Plan best = planned(queries);
  const auto next_after = [&](Millis pane, int levels) {
    QueryPlan running = best.queries[0];
    running.demands[0].choice.pane = pane;
    running.demands[0].choice.levels = levels;
    const std::array<const QueryPlan*, 1> all{&running};
    return choice(value_or_fail(plan(queries, kSparse, {}, {.running = all})));
  };
  const int other_levels = choice(best).levels == 1 ? 3 : 1;
  EXPECT_EQ(next_after(choice(best).pane, other_levels).levels, other_levels);
  EXPECT_EQ(next_after(15 * kSecond, 1), choice(best));
}

TEST(Plan, ARunningPlanThatIsNotTheBestSaysSo) {
  const std::vector queries{promql("rate(m[1d])")};
  const Plan best = planned(queries);
  QueryPlan running = best.queries[0];
  running.demands[0].choice.pane = kMinute;
  const std::array<const QueryPlan*, 1> all{&running};
  const Plan kept = value_or_fail(plan(queries, kSparse, {}, {.running = all, .running_share = 0}));
  EXPECT_FALSE(kept.search.optimal);
  EXPECT_NEAR(kept.cost_per_second - kept.search.gap, best.cost_per_second, 1e-9 * best.cost_per_second);
}

TEST(Plan, AWorkloadWithTooManyCandidatesKeepsTheLikeliestAndSaysSo) {
  std::vector<Query> queries;
  for (int number = 0; number < 1500; ++number) {
    const std::array keys{"job", "zone", "job, zone", "node"};
    queries.push_back(promql(fmt::format("sum by ({}) (sum_over_time(m{{pod=\"{}\", zone=\"{}\"}}[1d]))",
                                         keys.at(number % 4), number / 12, number % 3)));
  }
  const Plan found = value_or_fail(plan(queries, kDense, {}, {.time_limit = {}}));
  EXPECT_FALSE(found.search.all_candidates);
  EXPECT_LT(found.search.candidates_checked, 125'000);
  EXPECT_LT(found.cost_per_second * 10, found.raw_cost_per_second);
  EXPECT_TRUE(planned({queries[0], queries[1]}, kDense).search.all_candidates);
}

TEST(Sharing, AnIdenticalExpressionIsComputedOnceForThoseOnOneSchedule) {
  const std::string total = "sum by (job) (rate(m[1d]))";
  const Plan found = planned({promql(total + " > 1"), promql(total + " * 2"), promql(total, {}, 7 * kMinute)});
  EXPECT_TRUE(found.queries[0].demands[0].shares_result && found.queries[1].demands[0].shares_result);
  EXPECT_FALSE(found.queries[2].demands[0].shares_result);
}

TEST(Sharing, QueriesThatDifferInALabelShareOneSummaryIfTheyCoverEnoughOfIt) {
  const auto for_each_value = [](std::string_view label, int count) {
    std::vector<Query> queries;
    for (int value = 0; value < count; ++value)
      queries.push_back(promql(fmt::format("sum(sum_over_time(m{{{}=\"{}\"}}[1d]))", label, value)));
    return planned(queries, facts_with({200, 15 * kSecond}));
  };
  const Plan pods = for_each_value("pod", 4);
  ASSERT_EQ(pods.summaries.size(), 1);
  EXPECT_EQ(std::pair(pods.summaries[0].scan.name(), pods.summaries[0].keys),
            std::pair(std::string("m"), std::optional(Keys{"pod"})));
  EXPECT_EQ(for_each_value("job", 2).summaries.size(), 2);
}

TEST(Sharing, AScanIsWidenedOnlyOnceItsSizeIsKnown) {
  const std::vector queries{promql("rate(m{job=\"a\"}[1d])"), promql("rate(m[1d])")};
  Facts facts{.is_live = true};
  const Plan blind = planned(queries, facts);
  EXPECT_EQ(blind.scans.size(), 2);
  ASSERT_EQ(blind.unmeasured, std::vector{Scan{"m"}});
  facts.measured[{"m"}] = {};
  EXPECT_EQ(planned(queries, facts).scans.size(), 1);
}

TEST(Sharing, AScanIsNeverGuessedLargerThanAWiderOne) {
  Facts facts{.is_live = true};
  facts.measured[{"m"}] = {.series = 2};
  const Plan found =
      planned({promql("m{job=\"a\"}", {}, 10 * kSecond), promql("m{job=\"b\"}", {}, 10 * kSecond)}, facts);
  EXPECT_FALSE(found.queries[0].served || found.queries[1].served);
}

TEST(Sharing, OneSketchServesEveryRankWindowAndOffsetAtItsStrictestSize) {
  const auto within = [](double error) {
    return AccuracyTarget::max_error(error).accuracy_metric(AccuracyMetric::Relative);
  };
  const Query strict = promql("quantile_over_time(0.99, m[1h])", within(0.01));
  const Plan found = planned({promql("quantile_over_time(0.5, m[1h])", within(0.02)), strict,
                              promql("quantile_over_time(0.9, m[30m] offset 1h)", within(0.02)),
                              promql("quantile_over_time(0.9, m[1h])", within(0.02))},
                             kDense);
  ASSERT_EQ(found.summaries.size(), 1);
  EXPECT_EQ(found.summaries[0].form, planned({strict}, kDense).summaries.at(0).form);
  EXPECT_EQ(found.summaries[0].reach, 90 * kMinute);
  EXPECT_EQ(found.search.interchangeable_queries, (QueryGroups{{0, 3}}));
  EXPECT_EQ(planned({promql("sum_over_time(m[1h])"), promql("max_over_time(m[1h])")}, kDense).summaries.size(), 2);
}

TEST(Sharing, ALongWindowOfNarrowPanesGetsLevels) {
  Query query = promql("rate(m[1d])", {}, 10 * kSecond);
  query.pin.pane = kMinute;
  EXPECT_GT(choice(planned({query})).levels, 1);
  query.pin.pane = 6 * kHour;
  EXPECT_EQ(choice(planned({query})).levels, 1);
}

TEST(Sharing, ANestedSumIsOneAccumulatorAndCoarserGroupsAreRolledUp) {
  const Plan found =
      planned({promql("sum by (job, zone) (sum_over_time(m[1d]))"), promql("sum by (job) (count_over_time(m[1d]))")});
  ASSERT_EQ(found.summaries.size(), 1);
  EXPECT_EQ(found.summaries[0].keys, (Keys{"job", "zone"}));
  EXPECT_FALSE(choice(planned({promql("sum by (job) (increase(m[1d]))")})).keys);
  EXPECT_FALSE(choice(planned({promql("max by (job) (sum_over_time(m[1d]))")})).keys);
}

TEST(Sharing, AViewIsRolledUpToCoarserKeys) {
  const Plan found = planned({users_by({"a"}), users_by({"b"}, 5 * kMinute), users_by({"a", "b"})});
  ASSERT_EQ(found.summaries.size(), 1);
  EXPECT_EQ(std::pair(found.summaries[0].form.value().name(), found.summaries[0].keys),
            std::pair(std::string_view("Hll"), std::optional(Keys{"a", "b"})));
}

TEST(Sharing, ATopKIsReadFromTheLargestOfItsKind) {
  const Plan found =
      planned({promql("topk(3, rate(m[1d]))"), promql("topk(10, rate(m[1d]))"), promql("bottomk(5, rate(m[1d]))")});
  EXPECT_EQ(std::pair(found.queries[0].demands[0].shares_result, found.queries[0].demands[0].places),
            std::pair(true, 10.0));
  EXPECT_FALSE(found.queries[2].demands[0].shares_result);
}

TEST(Search, SplitsByWhatCanBeSharedUnlessMemoryIsShort) {
  const std::vector queries{promql("rate(m[1d])"), promql("rate(other[1d])"), promql("delta(m[6h])")};
  const Plan roomy = planned(queries);
  EXPECT_EQ(roomy.search.components, (QueryGroups{{0, 2}, {1}}));
  EXPECT_GT(roomy.search.runner_up_cost, roomy.cost_per_second);
  const Plan tight = planned(queries, kSparse, {.memory_limit = roomy.usage.memory * 0.7});
  EXPECT_EQ(tight.search.components.size(), 1);
  EXPECT_LE(tight.usage.memory, roomy.usage.memory * 0.7);
  EXPECT_GT(tight.cost_per_second, roomy.cost_per_second);
}

Query random_query(Chance& chance) {
  const std::string window = chance.pick({"1m", "5m", "5m", "20m"});
  const std::string input = fmt::format("m{}[{}]{}", chance.pick({"", "", "", "{pod=\"a\"}", "{pod=\"b\"}"}), window,
                                        chance.pick({"", "", "", " offset 5m"}));
  const auto quantile = [&] { return fmt::format("quantile_over_time({}, {})", chance.pick({0.5, 0.9}), input); };
  const std::array texts{quantile(),
                         quantile(),
                         quantile() + " / " + quantile(),
                         fmt::format("sum by ({}) (sum_over_time({}))", chance.pick({"job", "job, zone"}), input),
                         fmt::format("topk({}, rate({}))", chance.pick({3, 5}), input),
                         std::string("quantile(0.9, m)")};
  const Millis step = chance.one_in(5) ? kMinute : 0;
  Query query = chance.one_in(6)
                    ? users_by(chance.pick<Keys>({{"a"}, {"b"}, {"a", "b"}}), chance.pick({kMinute, 5 * kMinute}),
                               chance.pick({0.05, 0.1}))
                    : promql(texts.at(chance.below(texts.size())),
                             chance.pick({AccuracyTarget(), kOnePercent, AccuracyTarget::max_error(0.05)}),
                             chance.pick<std::optional<Millis>>({10 * kSecond, kMinute, kMinute, {}}), 60 * step, step);
  if (chance.one_in(4)) query.max_latency_ms = std::pow(10, 3 * chance.real());
  if (chance.one_in(20)) query.pin.pane = kMinute;
  return query;
}

TEST(Search, EqualsTheExhaustiveOneOnSmallWorkloads) {
  std::map<std::string, int> seen;
  for_seeds(2000, [&](Chance& chance) {
    std::vector<Query> queries;
    for (std::size_t demands = 0; demands < 3; demands += queries.back().demands.size()) {
      queries.push_back(!queries.empty() && chance.one_in(4) ? queries.back() : random_query(chance));
    }
    Facts facts = facts_with({chance.pick({10.0, 1000.0}), chance.pick<Millis>({500, 5000, 15'000})});
    facts.sources["m"].pushed = chance.one_in(4);
    Deployment deployment{.max_staleness = chance.pick<Millis>({0, kSecond, 30 * kSecond}),
                          .raw_data_retained = !chance.one_in(10),
                          .query_time_results_retained = !chance.one_in(3),
                          .prices = kPriceLists.at(chance.below(kPriceLists.size()))};
    if (chance.one_in(3)) deployment.prices.disk_gib_second = std::pow(10, -8 + (3 * chance.real()));
    if (const Result<Plan> roomy = plan(queries, facts, deployment); roomy && chance.one_in(2)) {
      deployment.memory_limit = roomy->usage.memory * (0.2 + (0.79 * chance.real()));
    }

    const Result<Plan> found = plan(queries, facts, deployment, {.explain = true});
    const Result<Plan> oracle = plan(queries, facts, deployment, {.exhaustive = true});
    ASSERT_EQ(found.has_value(), oracle.has_value());
    ++seen[found ? "met" : "not met"];
    if (!found) return;
    EXPECT_TRUE(found->search.optimal);
    EXPECT_NEAR(found->cost_per_second, oracle->cost_per_second, 1e-8 * oracle->cost_per_second);
    EXPECT_LE(found->usage.memory, deployment.memory_limit);
    EXPECT_GE(found->search.runner_up_cost.value_or(kUnlimited) * (1 + 1e-8),
              oracle->search.runner_up_cost.value_or(0));
    for (std::size_t index = 0; index < queries.size(); ++index) {
      EXPECT_LE(found->queries[index].latency, queries[index].max_latency_ms.value_or(kUnlimited) * 1e6);
    }
    seen["shared"] += std::ranges::any_of(found->summaries, [](const Summary& one) { return one.readers.size() > 1; });
    seen["merged"] += !found->search.interchangeable_queries.empty();
    seen["short of memory"] += deployment.memory_limit < kUnlimited && found->usage.memory > 0;
  });
  for (const auto& [kind, count] : seen) EXPECT_GT(count, 100) << kind;
}

// Small whole numbers make ties, and arbitrary uses make relaxations that are not whole.
Problem random_problem(Chance& chance) {
  const auto number = [&](std::size_t bound) { return static_cast<double>(chance.below(bound)); };
  Problem problem{.memory_limit = chance.one_in(2) ? number(40) : kUnlimited};
  for (std::size_t count = 1 + chance.below(7); count > 0; --count)
    problem.builds.push_back({{number(20), number(8)}, {number(3), number(2)}});
  const bool holds_memory = chance.one_in(2);
  const auto option = [&](std::size_t place, std::size_t rarity) {
    Problem::Option made{
        {number(rarity * 5), holds_memory ? number(4) : 0}, number(6), {}, static_cast<std::uint32_t>(place)};
    for (std::uint32_t build = 0; build < problem.builds.size(); ++build) {
      if (chance.one_in(rarity)) made.uses.push_back({build, number(4)});
    }
    return made;
  };
  while (problem.queries.size() < 5) {
    Problem::Query query{.demands = std::vector<Problem::Options>(chance.one_in(3) ? 2 : 1),
                         .latency_limit = chance.one_in(3) ? 2 + number(6) : kUnlimited};
    for (Problem::Options& options : query.demands) {
      for (std::size_t count = 1 + chance.below(4); options.size() < count;)
        options.push_back(option(options.size(), 3));
    }
    if (!chance.one_in(4)) query.raw = option(0, 8);
    problem.queries.insert(problem.queries.end(), chance.one_in(3) ? 2 : 1, query);
  }
  return problem;
}

TEST(Search, EqualsTheExhaustiveOneOnArbitraryProblems) {
  for_seeds(2000, [](Chance& chance) {
    const Problem problem = random_problem(chance);
    const std::optional<Solution> found = search(problem, Clock::now() + std::chrono::minutes(1));
    const std::optional<Solution> oracle = search_exhaustively(problem);
    ASSERT_EQ(found.has_value(), oracle.has_value());
    if (!found) return;
    const double optimum = Account(problem, oracle->picks).total().cost;
    EXPECT_EQ(Account(problem, found->picks).total().cost, optimum);
    EXPECT_TRUE(found->search.optimal);
    // With no time, the plan is still valid, and honest about how good it is.
    for (const std::optional<Solution>& solution : {found, search(problem, Clock::now())}) {
      if (!solution) continue;
      const Load total = Account(problem, solution->picks).total();
      EXPECT_LE(total.memory, problem.memory_limit);
      EXPECT_LE(total.cost - solution->search.gap, optimum);
      for (std::size_t query = 0; query < problem.queries.size(); ++query) {
        EXPECT_LE(latency_of(problem.queries[query], solution->picks[query]), problem.queries[query].latency_limit);
      }
    }
  });
}

}  // namespace
}  // namespace precis::testing
