#include "planner/workload.h"

#include <absl/strings/match.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <array>
#include <ranges>

#include "planner/yaml_section.h"

namespace precis::planner {
namespace {

summary::AccuracyTarget read_accuracy(const YAML::Node& node) {
  const Section accuracy(node, "accuracy", {"max_error", "failure_probability", "accuracy_metric", "accuracy_scope"});
  std::string settings;
  for (const auto& entry : node) {
    const std::string& key = entry.first.Scalar();
    if (const auto value = accuracy.text(key.c_str())) settings += fmt::format("{}={},", key, *value);
  }
  const Result<summary::AccuracyTarget> target = summary::parse_accuracy(settings);
  if (!target) refuse(node, target.error().message);
  return *target;
}

Pin read_pin(const YAML::Node& node) {
  const Section pin(node, "pin", {"family", "pane", "materialization"});
  std::vector<std::string_view> names(std::from_range, summary::kFamilyNames);
  names.append_range(summary::kSketchNames);
  const std::optional<std::size_t> family = pin.one_of<std::size_t>("family", names);
  const std::size_t exact = summary::kFamilyNames.size();
  return {.family = family && *family < exact ? std::optional(static_cast<summary::Family>(*family)) : std::nullopt,
          .sketch = family && *family >= exact ? std::optional(static_cast<summary::SketchFamily>(*family - exact))
                                               : std::nullopt,
          .pane = pin.duration("pane"),
          .materialization = pin.one_of<Materialization>("materialization", kMaterializationNames)};
}

WorkloadQuery read_query(const YAML::Node& node, std::size_t number) {
  const Section section(
      node, "a query",
      {"name", "promql", "metricsql", "sql", "every", "range", "step", "accuracy", "max_latency_ms", "pin"});
  WorkloadQuery query;
  query.name = section.text("name").value_or(fmt::format("query-{}", number));
  query.line = node.Mark().line + 1;
  int texts = 0;
  for (const Language language : {Language::PromQL, Language::MetricsQL, Language::Sql}) {
    if (const auto text = section.text(kLanguageNames.at(std::to_underlying(language)))) {
      query.text = *text;
      query.language = language;
      ++texts;
    }
  }
  if (texts != 1) refuse(node, fmt::format("query '{}' needs exactly one of promql, metricsql and sql", query.name));
  query.every = section.duration("every");
  query.range = section.duration("range").value_or(0);
  query.step = section.duration("step").value_or(0);
  if ((query.range == 0) != (query.step == 0)) {
    refuse(node, fmt::format("query '{}' needs both 'range' and 'step', or neither", query.name));
  }
  query.max_latency_ms = section.positive("max_latency_ms");
  if (const auto accuracy = section.child("accuracy")) query.accuracy = read_accuracy(*accuracy);
  if (const auto pin = section.child("pin")) query.pin = read_pin(*pin);
  return query;
}

// Calls `read` with each name and value.
template <class Read>
void read_named(const YAML::Node& node, std::string_view what, Read read) {
  if (!node.IsMap()) refuse(node, fmt::format("'{}' must be a mapping from names to their descriptions", what));
  std::set<std::string> seen;
  for (const auto& entry : node) {
    const std::string& name = entry.first.Scalar();
    if (!seen.insert(name).second) refuse(entry.first, fmt::format("'{}' is given twice in {}", name, what));
    read(name, entry.second);
  }
}

Source read_source(const YAML::Node& node) {
  const Section section(node, "a source",
                        {"series", "interval", "sample_bytes", "labels", "non_negative", "pushed", "rows_per_second",
                         "rows", "time_column", "columns"});
  Source source;
  source.volume = {std::max(section.positive("series").value_or(source.volume.series), 1.0),
                   section.duration("interval").value_or(source.volume.interval),
                   section.positive("sample_bytes").value_or(source.volume.sample_bytes)};
  source.declares_series = section.child("series").has_value();
  source.non_negative = section.flag("non_negative").value_or(false);
  source.pushed = section.flag("pushed").value_or(false);
  source.rows_per_second = section.positive("rows_per_second").value_or(source.rows_per_second);
  source.rows = section.positive("rows");
  source.time_column = section.text("time_column").value_or("");
  if (const auto labels = section.child("labels")) {
    read_named(*labels, "labels", [&](const std::string& name, const YAML::Node& /*count*/) {
      if (const auto count = Section(*labels).positive(name.c_str())) source.distinct[name] = std::max(*count, 1.0);
    });
  }
  if (const auto columns = section.child("columns")) {
    read_named(*columns, "columns", [&](const std::string& name, const YAML::Node& description) {
      const Section column(description, fmt::format("column '{}'", name), {"type", "distinct"});
      const std::optional<std::string> type = column.text("type");
      if (!type) refuse(description, fmt::format("column '{}' needs a 'type'", name));
      source.columns.push_back({name, *type});
      if (const auto count = column.positive("distinct")) source.distinct[name] = std::max(*count, 1.0);
    });
  }
  const auto is_time = [&](const Column& column) { return absl::EqualsIgnoreCase(column.name, source.time_column); };
  if (!source.time_column.empty() && !source.columns.empty() && std::ranges::none_of(source.columns, is_time)) {
    refuse(*section.child("time_column"),
           fmt::format("'time_column' is '{}', which is not among the columns", source.time_column));
  }
  return source;
}

Prices read_prices(const Section& deployment) {
  const std::optional<YAML::Node> node = deployment.child("cost_model");
  if (!node || node->IsScalar()) {
    const auto names = kPriceLists | std::views::transform(&Prices::name) | std::ranges::to<std::vector>();
    return kPriceLists.at(deployment.one_of<std::size_t>("cost_model", names).value_or(0));
  }
  const Section own(*node, "cost_model", {"cpu_second", "memory_gib_second", "disk_gib_second"});
  if (!own.child("cpu_second")) refuse(*node, "a price list needs 'cpu_second'");
  return {.cpu_second = *own.price("cpu_second"),
          .memory_gib_second = own.price("memory_gib_second").value_or(0),
          .disk_gib_second = own.price("disk_gib_second").value_or(0)};
}

OperationCosts read_operation_costs(const YAML::Node& node) {
  const Section section(node, "operation_costs",
                        kOperationCosts | std::views::transform(&NamedCost::name) | std::ranges::to<std::vector>());
  OperationCosts costs;
  for (const auto& [name, field] : kOperationCosts)
    costs.*field = section.price(std::string(name).c_str()).value_or(costs.*field);
  return costs;
}

void read_deployment(const YAML::Node& node, Workload& workload) {
  const Section section(
      node, "deployment",
      {"raw_data_retained", "query_time_results_retained", "cost_model", "operation_costs", "memory_limit"});
  Deployment& deployment = workload.deployment;
  deployment.raw_data_retained = section.flag("raw_data_retained").value_or(true);
  deployment.query_time_results_retained = section.flag("query_time_results_retained").value_or(true);
  deployment.prices = read_prices(section);
  if (const auto costs = section.child("operation_costs")) deployment.costs = read_operation_costs(*costs);
  workload.memory_limit = section.size("memory_limit");
  if (workload.memory_limit) deployment.memory_limit = static_cast<double>(*workload.memory_limit);
}

Workload read_workload(const YAML::Node& document) {
  const Section top(document, "the workload", {"queries", "sources", "deployment"});
  Workload workload;
  const auto queries = top.child("queries");
  if (!queries || !queries->IsSequence()) refuse(document, "the workload needs 'queries', as a list");
  std::set<std::string> names;
  for (const auto& node : *queries) {
    const WorkloadQuery& query = workload.queries.emplace_back(read_query(node, workload.queries.size() + 1));
    if (!names.insert(query.name).second) refuse(node, fmt::format("two queries are named '{}'", query.name));
  }
  if (const auto sources = top.child("sources")) {
    read_named(*sources, "sources", [&](const std::string& name, const YAML::Node& source) {
      workload.facts.sources[name] = read_source(source);
    });
  }
  if (const auto deployment = top.child("deployment")) read_deployment(*deployment, workload);
  return workload;
}

// JSON escapes a letter such as an emoji as two halves, which YAML does not allow.
std::string with_yaml_escapes(const std::string& text) {
  if (!absl::StrContainsIgnoreCase(text, "\\ud") || !absl::StripLeadingAsciiWhitespace(text).starts_with('{'))
    return text;
  const auto half_at = [&](std::size_t place, std::uint32_t first) -> std::optional<std::uint32_t> {
    const std::string_view escape = std::string_view(text).substr(std::min(place, text.size()), 6);
    std::uint32_t code = 0;
    const bool is_half =
        escape.starts_with("\\u") && absl::SimpleHexAtoi(escape.substr(2), &code) && code - first < 0x400;
    return is_half ? std::optional(code - first) : std::nullopt;
  };
  std::string joined;
  for (std::size_t place = 0; place < text.size();) {
    const std::optional<std::uint32_t> high = half_at(place, 0xD800);
    const std::optional<std::uint32_t> low = high ? half_at(place + 6, 0xDC00) : std::nullopt;
    const std::size_t length = low ? 12 : (text[place] == '\\' ? 2 : 1);
    joined += low ? fmt::format("\\U{:08X}", 0x10000 + (*high << 10) + *low) : text.substr(place, length);
    place += length;
  }
  return joined;
}

}  // namespace

void WorkloadQuery::refuse(std::string_view cause) const {
  fail(ErrorCode::InvalidArgument, fmt::format("line {}: query '{}': {}", line, name, cause));
}

bool Workload::has_metric_queries() const {
  return std::ranges::any_of(queries, [](const WorkloadQuery& query) { return query.language != Language::Sql; });
}

std::string cause_of_refusal(const Error& refusal) {
  return std::string(absl::StripPrefix(refusal.message, "line 0: query '': "));
}

Result<Workload> parse_workload(const std::string& text) {
  return attempt([&] { return read_document(with_yaml_escapes(text), "a workload", read_workload); });
}

}  // namespace precis::planner
