#include "rules/alerts.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace precis::rules {
namespace {

using State = Alert::State;

// A resolved alert is sent again for this long, in case Alertmanager missed it.
constexpr Millis kResolvedLife = 15 * kMinute;
// Alertmanager resolves an alert by itself once this many sends in a row have not come.
constexpr int kSendsToMiss = 4;

// For an alert that the rule no longer gives. Says whether to forget it.
bool fade(Alert& alert, const Rule& rule, Time now) {
  if (alert.state == State::Pending) return true;
  if (alert.state == State::Resolved) return now - alert.resolved_at > kResolvedLife;
  if (!alert.keep_firing_since) alert.keep_firing_since = now;
  if (now - *alert.keep_firing_since >= rule.keep_firing_for) {
    alert.state = State::Resolved;
    alert.resolved_at = now;
  }
  return false;
}

// A reload may lengthen `for`, so an alert can also go back to pending.
void ripen(Alert& alert, const Rule& rule, Time now) {
  const State due = now - alert.active_at >= rule.pending_for ? State::Firing : State::Pending;
  if (std::exchange(alert.state, due) == due) return;
  alert.fired_at = now;
  alert.sent_at.reset();
  alert.keep_firing_since.reset();
}

}  // namespace

std::string_view name_of(State state) {
  return std::array<std::string_view, 3>{"inactive", "pending", "firing"}.at(std::to_underlying(state));
}

Time restored_active_at(Time active_at, Time saved_at, Time now, Millis pending_for, const AlertSettings& settings) {
  const Millis left_to_wait = pending_for - (saved_at - active_at);
  return left_to_wait <= 0 ? active_at : now + std::max(left_to_wait, settings.grace_period) - pending_for;
}

bool Alerts::is_active(const promql::Labels& labels) const {
  const auto found = alerts_.find(labels);
  return found != alerts_.end() && found->second.state != State::Resolved;
}

void Alerts::update(const Rule& rule, AlertMap present, Time now, std::size_t limit) {
  for (auto entry = alerts_.begin(); entry != alerts_.end();) {
    entry = !present.contains(entry->first) && fade(entry->second, rule, now) ? alerts_.erase(entry) : std::next(entry);
  }
  for (auto& [labels, fresh] : present) {
    if (!is_active(labels)) alerts_[labels] = {.active_at = fresh.active_at};
    Alert& alert = alerts_[labels];
    alert.value = fresh.value;
    alert.annotations = std::move(fresh.annotations);
    alert.keep_firing_since.reset();
  }
  std::size_t active = 0;
  for (auto& [labels, alert] : alerts_) {
    if (alert.state == State::Resolved) continue;
    ripen(alert, rule, now);
    ++active;
  }
  if (limit == 0 || active <= limit) return;
  alerts_.clear();
  fail(ErrorCode::TooLarge, fmt::format("its {} alerts exceed the group's limit of {}", active, limit));
}

Samples Alerts::series(Time time) const {
  Samples samples;
  for (const auto& [labels, alert] : alerts_) {
    if (alert.state == State::Resolved) continue;
    samples.push_back({labels.with(promql::kMetricName, "ALERTS").with("alertstate", name_of(alert.state)), time, 1});
    samples.push_back({labels.with(promql::kMetricName, kSavedStateMetric), time,
                       static_cast<double>(floor_div(alert.active_at, kSecond))});
  }
  return samples;
}

std::vector<Notice> Alerts::take_due(Time now, Millis interval, const AlertSettings& settings) {
  std::vector<Notice> due;
  for (auto& [labels, alert] : alerts_) {
    const bool is_news = !alert.sent_at || alert.resolved_at > *alert.sent_at;
    if (alert.state == State::Pending || (!is_news && now - *alert.sent_at <= settings.resend_delay)) continue;
    alert.sent_at = now;
    const Time expiry = now + (kSendsToMiss * std::max(interval, settings.resend_delay));
    due.push_back(
        {labels, alert.annotations, alert.fired_at, alert.state == State::Resolved ? alert.resolved_at : expiry});
  }
  return due;
}

}  // namespace precis::rules
