#pragma once

#include <optional>
#include <string>

#include "base/time.h"

// How Grafana turns a panel's settings into a range and a step.
namespace precis::importer {

// A duration, or a number of seconds, perhaps after the '>' of old dashboards.
std::optional<Millis> parse_grafana_interval(std::string_view text);

// From "now-6h" to "now", or between two dates. A rounded end such as "now/d" counts as the whole day.
std::optional<Millis> span_between(const std::string& from, const std::string& to);

// The step that gives about this many points.
Millis grafana_step(Millis range, double points, Millis least);

// In its largest unit alone, as $__interval is.
std::string in_one_unit(Millis span);

}  // namespace precis::importer
