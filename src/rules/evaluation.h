#pragma once

#include <set>

#include "rules/status.h"
#include "rules/writer.h"

namespace precis::rules {

using SeriesSet = std::set<promql::Labels>;

// What a rule needs of its earlier evaluations, besides its alerts.
struct RuleMemory {
  SeriesSet written{};  // Those that have no stale marker yet.
  int answers = 0;
  std::optional<Reply> constant{};
};

struct GroupState {
  GroupStatus status;
  std::vector<RuleMemory> memories;  // In the group's order.
  SeriesSet orphans{};               // Of rules that a reload took away.
  Writer writer{};
};

// Evaluates a group's rules in order, and writes and sends what they give. A rule's failure goes into its status.
void evaluate_group(GroupState& state, Time now, Surroundings& surroundings, const Cancellation& cancellation);

Samples stale_markers(const SeriesSet& series, Time time);

}  // namespace precis::rules
