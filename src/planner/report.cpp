#include "planner/report.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "planner/wording.h"

namespace precis::planner {
namespace {

namespace json = boost::json;

std::string id_of(std::size_t summary) { return fmt::format("s{}", summary + 1); }

std::string_view execution_of(const Query& query, const QueryPlan& plan) {
  if (!plan.served) return query.is_sql ? "raw" : "forwarded";
  return plan.summaries.empty() ? "raw" : "summary";
}

std::string accepted(const Query& query, const QueryPlan& plan) {
  const auto name = [](summary::AccuracyMetric metric) { return summary::kMetricNames.at(std::to_underlying(metric)); };
  const std::string asked =
      fmt::format("metric {}; accepted ", query.accuracy.metric().transform(name).value_or("not set"));
  if (!plan.served || !plan.guarantee) return asked + "exact";
  std::set<std::string_view> families;
  for (const DemandPlan& demand : plan.demands) {
    for (const Form& form : demand.choice.forms) {
      if (form.sketch) families.insert(form.name());
    }
  }
  return fmt::format("{}{} ({})", asked, name(plan.guarantee->metric), fmt::join(families, ", "));
}

json::value duration_or_null(std::optional<Millis> span) {
  return span > 0 ? json::value(format_duration(*span)) : json::value();
}

template <class Range>
json::array array_of(Range&& items) {
  json::array array;
  for (auto&& item : items) array.emplace_back(std::forward<decltype(item)>(item));
  return array;
}

json::array array_of_groups(const QueryGroups& groups) {
  return array_of(groups | std::views::transform([](const auto& group) { return array_of(group); }));
}

std::uint64_t whole(double amount) { return static_cast<std::uint64_t>(std::min(amount, 1e19)); }

std::string what_is(const Summary& summary) {
  if (!summary.form) return "steps of " + (summary.of.empty() ? summary.scan.name() : summary.of);
  return fmt::format("{} of {}{}{}", describe_form(*summary.form), summary.of.empty() ? "" : summary.of + " in ",
                     summary.scan.name(), summary.keys ? fmt::format(" by ({})", fmt::join(*summary.keys, ", ")) : "");
}

std::string how_cut(const Summary& summary) {
  if (summary.pane == 0) return "";
  const std::string cut =
      summary.form ? describe_panes(summary.pane, summary.levels) : "each " + format_duration(summary.pane);
  return cut + " over " + format_duration(summary.reach);
}

// What a query reads for each answer, rather than through a summary.
std::set<std::string> direct_reads(const Query& query, const QueryPlan& plan) {
  std::set<std::string> reads;
  for (std::size_t place = 0; place < query.demands.size(); ++place) {
    const Demand& demand = query.demands[place];
    const Choice* choice = plan.served ? &plan.demands[place].choice : nullptr;
    const bool is_stored =
        choice != nullptr &&
        (!choice->forms.empty() || (demand.step != 0 && choice->materialization != Materialization::Query));
    if (demand.kind == SourceKind::Results || is_stored) continue;
    reads.insert(Scan{demand.source, choice != nullptr ? choice->filter : demand.filter}.name());
  }
  return reads;
}

json::value to_json(const summary::AccuracyTarget& target) {
  if (target.is_exact()) return nullptr;
  json::object object{{"max_error", target.error_bound()},
                      {"failure_probability", target.allowed_failure()},
                      {"accuracy_scope", summary::kScopeNames.at(std::to_underlying(target.scope()))}};
  if (const auto metric = target.metric())
    object["accuracy_metric"] = summary::kMetricNames.at(std::to_underlying(*metric));
  return object;
}

json::object to_json(const Query& query, const QueryPlan& plan) {
  json::array rejected;
  for (const auto& [candidate, reason] : plan.rejected)
    rejected.push_back({{"candidate", candidate}, {"reason", reason}});
  json::object object{{"name", query.name},
                      {query.is_sql ? "sql" : "promql", query.text},
                      {"every", duration_or_null(query.every)},
                      {"execution", execution_of(query, plan)},
                      {"accepted", accepted(query, plan)},
                      {"latency_ms", plan.latency / 1e6},
                      {"raw_latency_ms", plan.raw_latency / 1e6}};
  object["accuracy"] = to_json(query.accuracy);
  object["step"] = duration_or_null(query.demands.empty() ? 0 : query.demands.back().step);
  object["reads"] = array_of(direct_reads(query, plan));
  object["summaries"] = array_of(plan.summaries | std::views::transform(id_of));
  object["rejected"] = std::move(rejected);
  return object;
}

json::object to_json(std::size_t number, const Summary& summary, const Prices& prices) {
  json::object parameters;
  for (const auto& [name, value] : parameters_of(summary.form.value_or(Form()))) {
    parameters[name] = value < 1 ? json::value(value) : json::value(whole(value));
  }
  return {{"id", id_of(number)},
          {"family", summary.form ? summary.form->name() : "KeptSteps"},
          {"parameters", std::move(parameters)},
          {"description", what_is(summary)},
          {"scan", summary.scan.name()},
          {"source", summary.scan.source},
          {"filter", array_of(summary.scan.filter | std::views::transform(&Condition::text))},
          {"of", summary.of.empty() ? json::value() : json::value(summary.of)},
          {"grouping", summary.keys ? json::value(array_of(*summary.keys)) : json::value()},
          {"pane", duration_or_null(summary.form ? summary.pane : 0)},
          {"step", duration_or_null(summary.form ? 0 : summary.pane)},
          {"levels", summary.levels},
          {"window", duration_or_null(summary.reach)},
          {"materialization", name_of(summary.materialization)},
          {"memory_bytes", whole(summary.usage.memory)},
          {"cost_per_second", prices.of(summary.usage)}};
}

using Row = std::vector<std::string>;

// `below` gives the lines that follow a row.
template <class Below>
std::string table(std::string_view title, const std::vector<Row>& rows, Below below) {
  constexpr std::size_t kWidestColumn = 60;
  if (rows.empty()) return "";
  std::vector<std::size_t> widths(rows.front().size());
  for (const Row& row : rows) {
    for (auto [width, cell] : std::views::zip(widths, row))
      width = std::max(width, std::min(cell.size(), kWidestColumn));
  }
  std::string text = fmt::format("\n{}\n", title);
  for (std::size_t index = 0; const Row& row : rows) {
    std::string line;
    for (const auto [width, cell] : std::views::zip(widths, row)) {
      if (width != 0) line += fmt::format("  {:{}}", one_line(cell), width);
    }
    text.append(absl::StripTrailingAsciiWhitespace(line)).append("\n").append(below(index++));
  }
  return text;
}

std::string headline(const Plan& plan) {
  const bool has_prices = plan.raw_cost_per_second > 0 && plan.cost_per_second > 0;
  const double gain = has_prices ? plan.raw_cost_per_second / plan.cost_per_second : 1;
  const Search& search = plan.search;
  std::string text = fmt::format("Price   {:.3g} a second under {}; with no summary {:.3g}", plan.cost_per_second,
                                 plan.prices.name, plan.raw_cost_per_second);
  if (gain > 1.05) text += fmt::format(", {:.{}f}x as much", gain, gain < 10 ? 1 : 0);
  text += fmt::format("\nTakes   {:.3g} cores in precis, {:.3g} in the upstream, {} of memory\n", plan.usage.cpu / 1e9,
                      plan.usage.upstream_cpu / 1e9, describe_bytes(plan.usage.memory));
  text += fmt::format(
      "Search  {}; {} in {}, {} of interchangeable queries",
      search.optimal ? "proven optimal" : fmt::format("not proven optimal: at most {:.3g} too dear", search.gap),
      counted(search.candidates_checked, "candidate", search.all_candidates ? "candidates" : "likeliest candidates"),
      counted(search.components.size(), "component", "components"),
      counted(search.interchangeable_queries.size(), "class", "classes"));
  if (search.runner_up_cost) text += fmt::format("; runner-up {:.4g}", *search.runner_up_cost);
  return text + '\n';
}

std::string dot_label(const std::vector<std::string>& lines) {
  const auto escape = [](std::string* out, const std::string& line) {
    *out += absl::StrReplaceAll(one_line(line), {{"\\", "\\\\"}, {"\"", "\\\""}, {"&", "&amp;"}});
  };
  return '"' + absl::StrJoin(lines, "\\n", escape) + '"';
}

}  // namespace

std::string report_json(std::span<const Query> queries, const Plan& plan) {
  json::array listed;
  for (const auto [query, chosen] : std::views::zip(queries, plan.queries)) listed.push_back(to_json(query, chosen));
  json::array summaries;
  for (const Summary& summary : plan.summaries) summaries.push_back(to_json(summaries.size(), summary, plan.prices));
  json::array scans;
  for (const auto& [scan, volume, usage] : plan.scans) {
    scans.push_back({{"name", scan.name()},
                     {"source", scan.source},
                     {"filter", array_of(scan.filter | std::views::transform(&Condition::text))},
                     {"series", whole(volume.series)},
                     {"interval", format_duration(volume.interval)},
                     {"memory_bytes", whole(usage.memory)},
                     {"cost_per_second", plan.prices.of(usage)}});
  }
  const Search& search = plan.search;
  json::object report{{"cost_per_second", plan.cost_per_second},
                      {"raw_cost_per_second", plan.raw_cost_per_second},
                      {"cost_model", plan.prices.name},
                      {"cpu_cores", plan.usage.cpu / 1e9},
                      {"upstream_cpu_cores", plan.usage.upstream_cpu / 1e9},
                      {"memory_bytes", whole(plan.usage.memory)},
                      {"disk_bytes", whole(plan.usage.disk)}};
  report["queries"] = std::move(listed);
  report["summaries"] = std::move(summaries);
  report["scans"] = std::move(scans);
  report["search"] = {
      {"optimal", search.optimal},
      {"gap_cost_per_second", search.gap},
      {"candidates_checked", search.candidates_checked},
      {"all_candidates", search.all_candidates},
      {"components", array_of_groups(search.components)},
      {"interchangeable_queries", array_of_groups(search.interchangeable_queries)},
      {"runner_up_cost_per_second", search.runner_up_cost ? json::value(*search.runner_up_cost) : json::value()}};
  return json::serialize(report);
}

std::string report_text(std::span<const Query> queries, const Plan& plan, Detail detail) {
  const auto nothing = [](std::size_t /*row*/) { return ""; };
  std::vector<Row> scans;
  for (const auto& [scan, volume, usage] : plan.scans) {
    scans.push_back({scan.name(),
                     fmt::format("{:.0f} series every {}", volume.series, format_duration(volume.interval)),
                     describe_bytes(usage.memory)});
  }
  std::vector<Row> summaries;
  for (const Summary& summary : plan.summaries) {
    summaries.push_back({id_of(summaries.size()), what_is(summary), how_cut(summary),
                         std::string(name_of(summary.materialization)), describe_bytes(summary.usage.memory),
                         counted(summary.readers.size(), "reader", "readers")});
  }
  std::vector<Row> rows;
  for (const auto [query, chosen] : std::views::zip(queries, plan.queries)) {
    rows.push_back({query.name, std::string(execution_of(query, chosen)),
                    fmt::format("{}", fmt::join(chosen.summaries | std::views::transform(id_of), " ")),
                    describe_time(chosen.latency), accepted(query, chosen)});
  }
  const auto rejections = [&](std::size_t row) {
    std::string lines;
    for (const auto& [candidate, reason] : plan.queries[row].rejected) {
      if (detail == Detail::Rejections)
        lines += fmt::format("      not {}: {}\n", one_line(candidate), one_line(reason));
    }
    return lines;
  };
  return headline(plan) + table("Reads", scans, nothing) + table("Summaries", summaries, nothing) +
         table("Queries", rows, rejections);
}

std::string report_dot(std::span<const Query> queries, const Plan& plan) {
  std::string nodes;
  std::set<std::string> edges;
  std::map<std::string, std::size_t> sources;
  const auto source_id = [&](const std::string& scan) {
    const auto [entry, is_new] = sources.try_emplace(scan, sources.size() + 1);
    if (is_new) nodes += fmt::format("  r{} [shape=cylinder, label={}];\n", entry->second, dot_label({entry->first}));
    return fmt::format("r{}", entry->second);
  };
  for (std::size_t number = 0; const Summary& summary : plan.summaries) {
    const std::string id = id_of(number++);
    nodes += fmt::format(
        "  {} [shape=box, style=\"rounded,filled\", fillcolor=\"#dbeafe\", label={}];\n", id,
        dot_label({id + ": " + what_is(summary), how_cut(summary),
                   fmt::format("{}, {}", name_of(summary.materialization), describe_bytes(summary.usage.memory))}));
    edges.insert(fmt::format("  {} -> {};\n", source_id(summary.scan.name()), id));
    for (const std::size_t reader : summary.readers) edges.insert(fmt::format("  {} -> q{};\n", id, reader + 1));
  }
  for (std::size_t number = 1; const auto [query, chosen] : std::views::zip(queries, plan.queries)) {
    nodes += fmt::format("  q{} [shape=note, label={}];\n", number,
                         dot_label({query.name, std::string(execution_of(query, chosen)), accepted(query, chosen)}));
    for (const std::string& scan : direct_reads(query, chosen)) {
      edges.insert(fmt::format("  {} -> q{} [style=dashed];\n", source_id(scan), number));
    }
    ++number;
  }
  return fmt::format("digraph plan {{\n  rankdir=LR;\n  node [fontname=\"Helvetica\"];\n{}{}}}\n", nodes,
                     fmt::join(edges, ""));
}

}  // namespace precis::planner
