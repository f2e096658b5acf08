#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "planner/demand.h"
#include "summary/accuracy.h"

namespace precis::planner {

enum class Language : std::uint8_t { PromQL, MetricsQL, Sql };

struct WorkloadQuery {
  std::string name;
  int line = 0;
  Language language = Language::PromQL;
  std::string text;
  std::optional<Millis> every;
  Millis range = 0;
  Millis step = 0;  // Zero for an instant query.
  std::optional<Millis> max_latency;
  summary::AccuracyTarget accuracy;
  Pin pin;
};

struct Workload {
  std::vector<WorkloadQuery> queries;
  std::map<std::string, Volume, std::less<>> sources;
  bool query_time_results_retained = true;
  std::optional<std::uint64_t> memory_limit;
};

// From YAML or JSON. An error names the line and the key.
Result<Workload> parse_workload(const std::string& text);

}  // namespace precis::planner
