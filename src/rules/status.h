#pragma once

#include <memory>
#include <optional>

#include "rules/alerts.h"

namespace precis::rules {

struct LastRun {
  std::optional<Time> began{};
  Clock::duration took{};
};

struct RuleStatus {
  LastRun last{};
  std::string error{};  // Empty if the last run went well.
  std::optional<Route> route{};
  Alerts alerts{};
};

struct GroupStatus {
  std::shared_ptr<const RuleGroup> group;
  std::vector<RuleStatus> rules;  // In the group's order.
  LastRun last{};
};

}  // namespace precis::rules
