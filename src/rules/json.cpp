#include "rules/json.h"

#include <absl/time/time.h>
#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>

#include <charconv>
#include <cmath>

#include "promql/number_format.h"

namespace precis::rules {
namespace {

namespace json = boost::json;

// Go's zero time stands for never.
std::string time_text(std::optional<Time> time) {
  return time ? absl::FormatTime("%Y-%m-%dT%H:%M:%E*SZ", absl::FromUnixMillis(*time), absl::UTCTimeZone())
              : "0001-01-01T00:00:00Z";
}

std::string value_text(double value) {
  if (!std::isfinite(value)) return promql::format_plain(value);
  std::array<char, promql::kLongestSampleText> text{};
  return {text.data(), std::to_chars(text.begin(), text.end(), value, std::chars_format::scientific).ptr};
}

// Whole seconds are written as integers, which some clients insist on.
json::value seconds_json(Millis span) { return span % kSecond == 0 ? json::value(span / kSecond) : seconds(span); }

template <class Pairs>
json::object object_of(const Pairs& pairs) {
  json::object object;
  for (const auto& [name, value] : pairs) object[name] = value;
  return object;
}

void add_last_run(json::object& object, const LastRun& last) {
  object["evaluationTime"] = std::chrono::duration<double>(last.took).count();
  object["lastEvaluation"] = time_text(last.began);
}

json::object alert_json(const promql::Labels& labels, const Alert& alert) {
  json::object object;
  object["labels"] = object_of(labels);
  object["annotations"] = object_of(alert.annotations);
  object["state"] = name_of(alert.state);
  object["activeAt"] = time_text(alert.active_at);
  if (alert.keep_firing_since) object["keepFiringSince"] = time_text(alert.keep_firing_since);
  object["value"] = value_text(alert.value);
  return object;
}

void add_alerting(json::object& object, const Rule& rule, const Alerts& alerts) {
  object["duration"] = seconds_json(rule.pending_for);
  object["keepFiringFor"] = seconds_json(rule.keep_firing_for);
  json::object& annotations = object["annotations"].emplace_object();
  for (const auto& [name, text] : rule.annotations) annotations[name] = text.text();
  json::array& active = object["alerts"].emplace_array();
  Alert::State worst = Alert::State::Resolved;
  for (const auto& [labels, alert] : alerts.all()) {
    worst = std::max(worst, alert.state);
    if (alert.state != Alert::State::Resolved) active.push_back(alert_json(labels, alert));
  }
  object["state"] = name_of(worst);
}

json::object rule_json(const Rule& rule, const RuleStatus& status) {
  const bool alerts = rule.kind == Rule::Kind::Alerting;
  json::object object;
  object["type"] = alerts ? "alerting" : "recording";
  object["name"] = rule.name;
  object["query"] = rule.expression.text();
  if (alerts || !rule.labels.empty()) object["labels"] = object_of(rule.labels);
  if (alerts) add_alerting(object, rule, status.alerts);
  object["health"] = !status.error.empty() ? "err" : (status.last.began ? "ok" : "unknown");
  if (!status.error.empty()) object["lastError"] = status.error;
  add_last_run(object, status.last);
  if (status.route) {
    object["execution"] = metrics::kExecutionNames.at(std::to_underlying(status.route->execution));
    if (!status.route->forward_reason.empty()) object["forwardReason"] = status.route->forward_reason;
  }
  return object;
}

}  // namespace

std::string notice_json(const Notice& notice, const std::string& generator_url) {
  json::object object;
  object["labels"] = object_of(notice.labels);
  object["annotations"] = object_of(notice.annotations);
  object["startsAt"] = time_text(notice.starts_at);
  object["endsAt"] = time_text(notice.ends_at);
  if (!generator_url.empty()) object["generatorURL"] = generator_url;
  return json::serialize(object);
}

std::string rules_json(const std::vector<GroupStatus>& groups) {
  json::array list;
  for (const auto& [group, statuses, last] : groups) {
    json::object& object = list.emplace_back(json::object()).as_object();
    object["name"] = group->name;
    object["file"] = group->file;
    object["interval"] = seconds_json(group->timing.interval);
    object["limit"] = group->limit;
    add_last_run(object, last);
    json::array& rules = object["rules"].emplace_array();
    for (std::size_t index = 0; index < statuses.size(); ++index) {
      rules.push_back(rule_json(group->rules[index], statuses[index]));
    }
  }
  return R"({"status":"success","data":{"groups":)" + json::serialize(list) + "}}";
}

}  // namespace precis::rules
