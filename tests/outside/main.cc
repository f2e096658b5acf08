#include <planner/plan.h>
#include <summary/kll.h>

#include <cstdio>
#include <vector>

int main() {
  using namespace precis;

  summary::Kll sketch({.width = 200});
  sketch.add(std::vector{3.0, 1.0, 2.0});
  std::printf("median %g\n", sketch.quantile(0.5));

  const planner::Demand daily_sum{.source = "bytes", .measures = {{summary::intent::Sum{}}}, .window = kDay};
  const planner::Query query{.name = "daily", .demands = {daily_sum}, .every = kMinute};
  const Result<planner::Plan> plan = planner::plan({&query, 1}, {}, {});
  if (!plan) return 1;
  std::printf("summaries %zu\n", plan->summaries.size());
}
