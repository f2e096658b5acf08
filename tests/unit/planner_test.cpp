#include "chance.h"
#include "planner/plan.h"
#include "planner/workload.h"

namespace precis::testing {
namespace {

using namespace planner;
namespace intent = summary::intent;

Query rate_over(Millis window, Millis every, Millis range = 0, Millis step = 0) {
  return {{{.source = "m", .intent = intent::Increase{}, .window = window, .range = range, .step = step}}, every};
}

TEST(Plan, KeepsStepsForADashboardAndPanesForALongWindow) {
  const QueryPlan dashboard = plan(rate_over(5 * kMinute, kMinute, kDay, kMinute), {});
  EXPECT_TRUE(dashboard.served);
  EXPECT_EQ(dashboard.choices[0].materialization, Materialization::Kept);
  EXPECT_FALSE(dashboard.choices[0].paning);

  const QueryPlan rule = plan(rate_over(kDay, kMinute), {});
  EXPECT_TRUE(rule.served);
  const Paning paning = rule.choices[0].paning.value();
  EXPECT_EQ(std::pair(paning.name(), paning.width), std::pair(std::string_view("Counter"), 15 * kMinute));
}

TEST(Plan, LeavesAShortInstantQueryToTheRawEngine) { EXPECT_FALSE(plan(rate_over(5 * kMinute, kMinute), {}).served); }

TEST(Plan, RefreshesInTheBackgroundWhenThatIsFreeOrLatencyDemandsIt) {
  Query query = rate_over(kDay, 10 * kSecond);
  EXPECT_FALSE(plan(query, {}).uses(Materialization::Ingestion));
  EXPECT_TRUE(plan(query, {.max_staleness = 30 * kSecond}).uses(Materialization::Ingestion));
  query.max_latency = 2;
  EXPECT_TRUE(plan(query, {}).uses(Materialization::Ingestion));
}

TEST(Plan, TakesTheCheapestCandidateThatFitsAndObeysPins) {
  for_seeds(2000, [](Chance& chance) {
    const Millis step = chance.pick<Millis>({0, 15 * kSecond, kHour});
    Query query = rate_over(chance.between(1, 3000) * kMinute, chance.between(1, 600) * kSecond,
                            step * chance.between(1, 999), step);
    Demand& demand = query.demands[0];
    demand.intent = chance.pick<summary::Intent>({intent::Quantile{}, intent::Sum{}, intent::Other{}});
    demand.volume = {static_cast<double>(chance.between(1, 1'000'000)), chance.pick<Millis>({100, 15'000})};
    if (chance.one_in(4)) query.pin.pane = kMinute;
    const Deployment deployment{.max_staleness = chance.pick<Millis>({0, 1000, 30'000}), .memory_limit = 1e9};

    const QueryPlan chosen = plan(query, deployment);
    const Candidate& choice = chosen.choices.at(0);
    EXPECT_LE(choice.memory_bytes, deployment.memory_limit);
    for (const Candidate& other : candidates(query, demand, deployment)) {
      EXPECT_TRUE(other.memory_bytes > deployment.memory_limit || choice.cost_per_second <= other.cost_per_second);
      EXPECT_TRUE(!other.paning || (other.paning->family == summary::exact_family(demand.intent) &&
                                    other.paning->width <= demand.window));
    }
    EXPECT_EQ(chosen.served, query.pin.any() || chosen.cost_per_second < chosen.raw_cost_per_second);
    if (query.pin.pane) {
      EXPECT_EQ(check_pin(query).has_value(), choice.paning && choice.paning->width == kMinute);
    }
  });
}

TEST(Workload, ReadsEveryKey) {
  const Workload workload = value_or_fail(parse_workload(R"(
queries:
  - name: p99
    promql: quantile_over_time(0.99, latency_ms[5m])
    every: 1m
    accuracy: {max_error: 0.01, accuracy_metric: rank}
    max_latency_ms: 100
    pin: {family: SortedValues, pane: 30s, materialization: kept}
  - {promql: up, range: 1h, step: 15s}
sources:
  latency_ms: {series: 50, interval: 5s, labels: {job: 10}, non_negative: true, pushed: false}
deployment: {raw_data_retained: true, query_time_results_retained: false, memory_limit: 4GiB}
)"));
  const WorkloadQuery& first = workload.queries.at(0);
  EXPECT_EQ(std::tuple(first.name, first.line, first.every, first.max_latency), std::tuple("p99", 3, kMinute, 100));
  EXPECT_EQ(std::tuple(first.pin.family, first.pin.pane, first.pin.materialization),
            std::tuple(summary::Family::SortedValues, 30 * kSecond, Materialization::Kept));
  const WorkloadQuery& second = workload.queries.at(1);
  EXPECT_EQ(std::tuple(second.name, second.range, second.step), std::tuple("query-2", kHour, 15 * kSecond));
  EXPECT_EQ(workload.sources.at("latency_ms").series, 50);
  EXPECT_EQ(workload.memory_limit, 4ULL << 30);
  EXPECT_FALSE(workload.query_time_results_retained);
}

TEST(Workload, AnswersMangledTextWithAWorkloadOrALine) {
  for_seeds(2000, [](Chance& chance) {
    std::string text = "queries:\n- {name: a, promql: up, every: 1m, pin: {pane: 1m}}\nsources:\n  up: {series: 3}\n";
    text.replace(chance.below(text.size()), chance.below(6),
                 chance.pick({"", "[", "{", ":", "\n", "- ", "&x ", "*x", "~"}));
    const Result<Workload> workload = parse_workload(text);
    EXPECT_TRUE(workload || workload.error().message.starts_with("line ")) << text;
  });
}

}  // namespace
}  // namespace precis::testing
