#pragma once

#include <map>
#include <set>

#include "metrics/tenant.h"

namespace precis::metrics {

// Gathers the facts that a plan needs, from the feeds of one identity.
class Survey {
 public:
  // What is measured replaces what was declared.
  Survey(Tenant& tenant, planner::Facts declared);

  // Measures the series of each of the query's selectors, and the values of its keys, where a feed holds them.
  void add(const CompiledQuery& compiled, const planner::Query& query, const Planned* running);
  // Measures a scan that is as wide as one of those selectors or wider: from its feed, or else by having the upstream
  // list its series. Says whether it did.
  bool measure(const planner::Scan& scan, const Cancellation& cancellation);
  // The selectors that no feed holds.
  std::vector<planner::Scan> unmeasured() const;

  const planner::Facts& facts() const { return facts_; }

 private:
  void count_values(const Feed& feed, const std::string& source, const planner::Keys& keys);

  Tenant& tenant_;
  planner::Facts facts_;
  int listings_left_ = 32;  // The others wait for a later survey.
  std::map<planner::Scan, promql::Selector> selectors_;
  std::set<std::pair<std::string, std::string>> measured_keys_;
};

}  // namespace precis::metrics
