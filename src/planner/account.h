#pragma once

#include <optional>

#include "planner/problem.h"

namespace precis::planner {

// The builds that a set of options needs, which makes it cheap to price one change.
class Account {
 public:
  explicit Account(const Problem& problem) : problem_(problem), amounts_(problem.builds.size()) {}
  Account(const Problem& problem, const std::vector<Picks>& picks);

  // What the option would add.
  Load extra(const Problem::Option& option) const;
  // Each returns the size of the change.
  Load add(const Problem::Option& option);
  Load remove(const Problem::Option& option);
  Load add(const Problem::Query& query, const Picks& picks);
  Load remove(const Problem::Query& query, const Picks& picks);

  Load total() const { return total_; }
  // Nothing if no option uses the build.
  std::optional<double> amount(std::uint32_t build) const;

  // The cheapest option of each demand in turn, within the query's latency and this much more memory.
  std::optional<Picks> cheapest_served(const Problem::Query& query, double memory_left);

 private:
  const Problem& problem_;
  std::vector<std::vector<double>> amounts_;  // Sorted.
  Load total_;
};

double latency_of(const Problem::Query& query, const Picks& picks);
double least_latency(const Problem::Options& options);

// Changes one query at a time for as long as that makes the plan cheaper and keeps it within its limits.
void improve(const Problem& problem, std::vector<Picks>& picks);
// A good plan, with no regard for the memory limit. Every query must have a way to meet its latency.
std::vector<Picks> greedy_plan(const Problem& problem);

}  // namespace precis::planner
