#pragma once

#include <map>
#include <optional>

#include "rules/rule_file.h"

namespace precis::rules {

inline constexpr std::string_view kAlertName = "alertname";
inline constexpr std::string_view kSavedStateMetric = "ALERTS_FOR_STATE";

// The defaults are Prometheus's.
struct AlertSettings {
  Millis resend_delay = kMinute;
  Millis outage_tolerance = kHour;     // How old a saved state may be.
  Millis grace_period = 10 * kMinute;  // The least time that a restored alert stays pending.
};

struct Alert {
  enum class State : std::uint8_t { Resolved, Pending, Firing };

  double value = 0;
  TextMap annotations{};
  State state = State::Pending;
  Time active_at = 0;
  Time fired_at = 0;
  Time resolved_at = 0;
  std::optional<Time> keep_firing_since{};
  std::optional<Time> sent_at{};
};
using AlertMap = std::map<promql::Labels, Alert>;

// Prometheus's name, by which a resolved alert is inactive.
std::string_view name_of(Alert::State state);

// An alert as Alertmanager takes it.
struct Notice {
  promql::Labels labels;
  TextMap annotations;
  Time starts_at;
  Time ends_at;
};

// When to take an alert to have become active, if it had been so since `active_at` when precis stopped at `saved_at`.
Time restored_active_at(Time active_at, Time saved_at, Time now, Millis pending_for, const AlertSettings& settings);

// The alerts of one rule from one evaluation to the next. It does no I/O.
class Alerts {
 public:
  const AlertMap& all() const { return alerts_; }
  bool is_active(const promql::Labels& labels) const;

  // `present` are those that the rule gave at this time, each with its value, annotations and `active_at`. Past the
  // limit it drops every alert and fails.
  void update(const Rule& rule, AlertMap present, Time now, std::size_t limit);
  // ALERTS and ALERTS_FOR_STATE.
  Samples series(Time time) const;
  // Those that have fired, resolved or waited for the resend delay since they were last taken.
  std::vector<Notice> take_due(Time now, Millis interval, const AlertSettings& settings);

 private:
  AlertMap alerts_;
};

}  // namespace precis::rules
