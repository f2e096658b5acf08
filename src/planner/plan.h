#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/error.h"
#include "planner/choice.h"
#include "planner/deployment.h"
#include "planner/facts.h"
#include "planner/problem.h"

namespace precis::planner {

struct Rejection {
  std::string candidate;
  std::string reason;

  bool operator==(const Rejection&) const = default;
};

// State that the plan keeps: panes of a metric, one measure of a view, kept steps, or a sketch made for one answer.
// The measures of one view agree in scan, keys, pane and materialization.
struct Summary {
  SourceKind kind;
  Scan scan;
  std::optional<Form> form;  // Unset for kept steps.
  std::string of;            // A measure's value, or the expression whose steps are kept.
  std::optional<Keys> keys;
  Millis pane = 0;
  int levels = 1;
  Millis reach = 0;  // How far back its readers look. Zero for a whole table.
  Materialization materialization = Materialization::Query;
  Usage usage{};
  std::vector<std::size_t> readers{};  // Queries.
};

// Samples that the plan follows or reads.
struct PlannedScan {
  Scan scan;
  Volume volume;
  Usage usage{};
};

struct DemandPlan {
  Choice choice;
  // Another query reads the same result, which is then computed once. For a top-k, with the most places of any.
  bool shares_result = false;
  double places = 0;
};

struct QueryPlan {
  bool served = false;                // Otherwise it is left to the raw engine.
  std::vector<DemandPlan> demands{};  // If it is not served, the cheapest way to serve it all the same, if any.
  std::optional<summary::Guarantee> guarantee{};  // Of those choices. Unset if they are exact.
  std::vector<std::size_t> summaries{};
  double latency = 0;  // In nanoseconds.
  double raw_latency = 0;
  std::vector<Rejection> rejected{};

  bool uses(Materialization when) const;
};

struct Plan {
  Prices prices;
  Usage usage{};
  double cost_per_second = 0;
  double raw_cost_per_second = 0;
  std::vector<QueryPlan> queries{};
  std::vector<Summary> summaries{};
  std::vector<PlannedScan> scans{};
  Search search{};
  std::vector<Scan> unmeasured{};  // Knowing their size might give a cheaper plan.
};

struct PlanOptions {
  bool exhaustive = false;
  // With no time at all, the plan is a greedy one.
  Clock::duration time_limit = std::chrono::seconds(10);
  bool explain = false;  // Say why each other candidate lost, and find a runner-up.
  // For a plan that has to run: a latency bound that cannot be met gives way to the least latency, and a memory limit
  // that pins overrun gives way to the pins.
  bool best_effort = false;

  // The plan that runs now, by query, with null for a new query. Whatever it has is charged this share of its price,
  // so that a small gain does not cause a switch. At zero, the result is the running plan at today's prices.
  std::span<const QueryPlan* const> running{};
  double running_share = 0.85;
};

// The cheapest plan for all the queries together. An error lists the rejections of each query that cannot be met.
Result<Plan> plan(std::span<const Query> queries, const Facts& facts, const Deployment& deployment,
                  const PlanOptions& options = {});

// An error if the pin asks for something that no demand of the query can have.
Result<void> check_pin(const Query& query, const Facts& facts);

}  // namespace precis::planner
