#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <memory>
#include <string>

#include "metrics/compiled_query.h"
#include "planner/workload.h"

namespace precis::metrics {

// Whether to compute a query from VictoriaMetrics's raw samples, where the engine can. It computes a range sooner than
// it exports the samples, so that is left to it unless a sketch or a pin calls for them.
inline bool is_worth_exporting(Millis step, const summary::AccuracyTarget& accuracy, const planner::Pin& pin) {
  return step == 0 || !accuracy.is_exact() || pin.names_summary();
}

// The demands of a workload's PromQL or MetricsQL query. Fails, naming the line, on one that does not parse or whose
// pin does not fit it. One that is valid, but for which precis has no plan, has none.
planner::Query lower_declared(const planner::WorkloadQuery& declared, const planner::Facts& facts);

// The workload file's queries for the upstream, found by meaning and not by spelling.
class Declarations {
 public:
  explicit Declarations(planner::Workload declared);
  Declarations(const Declarations&) = delete;
  Declarations& operator=(const Declarations&) = delete;

  const planner::Workload& workload() const { return workload_; }
  const std::vector<std::pair<const planner::WorkloadQuery*, planner::Query>>& queries() const { return queries_; }
  // The one with this step. A screen's width changes a panel's step, so a range query also matches one with another,
  // and then an exact one first.
  const planner::WorkloadQuery* find(const std::string& text, Millis step) const;

 private:
  planner::Workload workload_;
  std::vector<std::pair<const planner::WorkloadQuery*, planner::Query>> queries_;
  std::multimap<std::string, std::size_t> by_expression_;
};

// Those in force, which a reload replaces. What they return stays valid for longer than any request or job may run.
class CurrentDeclarations {
 public:
  explicit CurrentDeclarations(planner::Workload first) { replace(std::make_unique<Declarations>(std::move(first))); }

  const Declarations& now() const { return *current_; }
  const planner::Workload& workload() const { return now().workload(); }
  const auto& queries() const { return now().queries(); }
  const planner::WorkloadQuery* find(const std::string& text, Millis step) const { return now().find(text, step); }

  // From one thread at a time.
  void replace(std::unique_ptr<const Declarations> next);

 private:
  std::deque<std::pair<Instant, std::unique_ptr<const Declarations>>> by_start_;
  std::atomic<const Declarations*> current_;
};

}  // namespace precis::metrics
