#include "planner/workload.h"

#include "chance.h"

namespace precis::testing {
namespace {

using namespace planner;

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
  http: {rows_per_second: 5, time_column: ts, columns: {ts: {type: TIMESTAMP}, service: {type: VARCHAR, distinct: 100}}}
deployment:
  raw_data_retained: true
  query_time_results_retained: false
  memory_limit: 4GiB
  cost_model: {cpu_second: 2, memory_gib_second: 0.5, disk_gib_second: 0.25}
  operation_costs: {sample: 3}
)"));
  const WorkloadQuery& first = workload.queries.at(0);
  EXPECT_EQ(std::tuple(first.name, first.line, first.every, first.max_latency_ms), std::tuple("p99", 3, kMinute, 100));
  EXPECT_EQ(std::tuple(first.pin.family, first.pin.pane, first.pin.materialization),
            std::tuple(summary::Family::SortedValues, 30 * kSecond, Materialization::Kept));
  const WorkloadQuery& second = workload.queries.at(1);
  EXPECT_EQ(std::tuple(second.name, second.range, second.step), std::tuple("query-2", kHour, 15 * kSecond));
  EXPECT_EQ(workload.facts.source("latency_ms").volume.series, 50);
  EXPECT_EQ(workload.memory_limit, 4ULL << 30);
  EXPECT_FALSE(workload.deployment.query_time_results_retained);
  EXPECT_EQ(workload.facts.source("latency_ms").groups({"job"}), 10);
  EXPECT_EQ(workload.facts.source("http").groups({"service"}), 100);
  EXPECT_EQ(workload.facts.source("http").columns.at(0).type, "TIMESTAMP");
  EXPECT_EQ(workload.deployment.prices.of({.cpu = 1e9, .memory = 1 << 30, .disk = 1 << 30}), 2 + 0.5 + 0.25);
  EXPECT_EQ(workload.deployment.costs.sample, 3);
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
