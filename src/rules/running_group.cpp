#include "rules/running_group.h"

#include <spdlog/spdlog.h>

#include <condition_variable>
#include <deque>

#include "rules/schedule.h"

namespace precis::rules {
namespace {

// A rule is the same across a reload if its name and labels are. Several such are paired in their order.
void carry_over(GroupState earlier, GroupState& state) {
  const auto identity = [](const Rule& rule) { return std::tuple(rule.kind, rule.name, rule.labels); };
  std::map<std::tuple<Rule::Kind, std::string, TextMap>, std::deque<std::size_t>> unpaired;
  for (std::size_t index = 0; const Rule& rule : state.status.group->rules) unpaired[identity(rule)].push_back(index++);
  state.status.last = earlier.status.last;
  state.orphans = std::move(earlier.orphans);
  state.writer = std::move(earlier.writer);
  for (std::size_t index = 0; index < earlier.memories.size(); ++index) {
    std::deque<std::size_t>& heirs = unpaired[identity(earlier.status.group->rules[index])];
    if (heirs.empty()) {
      state.orphans.merge(earlier.memories[index].written);
      continue;
    }
    state.status.rules[heirs.front()] = std::move(earlier.status.rules[index]);
    state.memories[heirs.front()] = std::move(earlier.memories[index]);
    state.memories[heirs.front()].constant.reset();
    heirs.pop_front();
  }
}

// Says whether the time came.
bool sleep_until(Time time, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  while (!stop.stop_requested() && wall_time() < time) {
    // In parts, so that a clock that is set is followed, and no interval overflows it.
    std::condition_variable_any().wait_for(lock, stop, clock_span(std::min(time - wall_time(), kMinute)),
                                           [] { return false; });
  }
  return !stop.stop_requested();
}

}  // namespace

RunningGroup::RunningGroup(RuleGroup group, std::optional<GroupState> earlier, Surroundings& surroundings)
    : group_(std::make_shared<const RuleGroup>(std::move(group))),
      surroundings_(surroundings),
      state_{{group_, std::vector<RuleStatus>(group_->rules.size())}, std::vector<RuleMemory>(group_->rules.size())} {
  if (earlier) carry_over(*std::move(earlier), state_);
  publish();
  thread_ = std::jthread([this](const std::stop_token& stop) { work(stop); });
}

GroupState RunningGroup::stop() {
  thread_.request_stop();
  thread_.join();
  return std::move(state_);
}

void RunningGroup::publish() { published_ = std::make_shared<const GroupStatus>(state_.status); }

void RunningGroup::work(const std::stop_token& stop) {
  const Millis interval = group_->timing.interval;
  const Schedule schedule(group_->file, group_->name, interval);
  const Cancellation stopping([&] { return stop.stop_requested(); });
  for (Time due = schedule.slot_at(wall_time()) + interval; sleep_until(due, stop);) {
    const Time now = std::max(due, schedule.slot_at(wall_time()));
    if (const std::int64_t missed = (now - due) / interval; missed > 0) {
      surroundings_.counters.missed += static_cast<std::uint64_t>(missed);
      spdlog::warn("{}, group '{}' ran late and missed {} evaluations", group_->file, http::printable(group_->name),
                   missed);
    }
    try {
      evaluate_group(state_, now, surroundings_, stopping);
    } catch (const std::exception& error) {
      ++surroundings_.counters.failures;
      spdlog::error("{}, group '{}': internal error: {}", group_->file, http::printable(group_->name), error.what());
    }
    publish();
    due = now + interval;
  }
}

}  // namespace precis::rules
