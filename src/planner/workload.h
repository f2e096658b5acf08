#pragma once

#include <cstdint>

#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "planner/deployment.h"
#include "planner/facts.h"
#include "summary/accuracy.h"

namespace precis::planner {

enum class Language : std::uint8_t { PromQL, MetricsQL, Sql };
inline constexpr std::array<const char*, 3> kLanguageNames{"promql", "metricsql", "sql"};

struct WorkloadQuery {
  std::string name{};
  int line = 0;
  Language language = Language::PromQL;
  std::string text{};
  std::optional<Millis> every{};
  Millis range = 0;
  Millis step = 0;  // Zero for an instant query.
  std::optional<double> max_latency_ms{};
  summary::AccuracyTarget accuracy{};
  Pin pin{};

  // For a front end to add the demands to.
  Query to_query() const {
    return {.name = name,
            .text = text,
            .every = every,
            .max_latency_ms = max_latency_ms,
            .accuracy = accuracy,
            .pin = pin,
            .is_sql = language == Language::Sql};
  }
  // Fails with the line and the name before the cause.
  [[noreturn]] void refuse(std::string_view cause) const;
};

// What `refuse` was given, for a query that has no line and no name.
std::string cause_of_refusal(const Error& refusal);

struct Workload {
  std::vector<WorkloadQuery> queries;
  Facts facts;
  Deployment deployment;  // Its memory limit is the one below, if there is one.
  std::optional<std::uint64_t> memory_limit;

  bool has_metric_queries() const;
};

// From YAML or JSON. An error names the line and the key.
Result<Workload> parse_workload(const std::string& text);

}  // namespace precis::planner
