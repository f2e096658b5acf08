#pragma once

#include <memory>
#include <thread>

#include "rules/evaluation.h"

namespace precis::rules {

// Evaluates one group on its schedule, in a thread of its own.
class RunningGroup {
 public:
  // It begins at its next turn. The state is that of the group with this file and name before a reload, if any.
  RunningGroup(RuleGroup group, std::optional<GroupState> earlier, Surroundings& surroundings);

  const RuleGroup& definition() const { return *group_; }
  // As of its last whole evaluation.
  GroupStatus status() const { return *published_.load(); }

  void request_stop() { thread_.request_stop(); }
  GroupState stop();

 private:
  void work(const std::stop_token& stop);
  void publish();

  const std::shared_ptr<const RuleGroup> group_;
  Surroundings& surroundings_;
  GroupState state_;
  std::atomic<std::shared_ptr<const GroupStatus>> published_;
  std::jthread thread_;
};

}  // namespace precis::rules
