#include <fmt/format.h>

#include "cli/command.h"
#include "planner/report.h"
#include "server/front_ends.h"
#include "server/page_html.h"
#include "server/workload_file.h"

namespace precis::cli {
namespace {

struct PlanFlags {
  std::string workload_file;
  std::string format = "text";
  bool exhaustive = false;
  bool why = false;
  std::optional<Millis> max_staleness;
  std::optional<Millis> time_limit;
  std::optional<std::uint64_t> memory_limit;
};

std::string report(const PlanFlags& flags) {
  const planner::Workload workload = server::read_workload_file(flags.workload_file);
  const std::vector<planner::Query> queries = server::lower_workload(workload);
  planner::Deployment deployment = workload.deployment;
  deployment.max_staleness = flags.max_staleness.value_or(deployment.max_staleness);
  if (flags.memory_limit) deployment.memory_limit = static_cast<double>(*flags.memory_limit);
  planner::PlanOptions options{.exhaustive = flags.exhaustive, .explain = true};
  if (flags.time_limit) options.time_limit = clock_span(*flags.time_limit);

  const planner::Plan plan = value_or_fail(planner::plan(queries, workload.facts, deployment, options));
  if (flags.format == "json") return report_json(queries, plan) + '\n';
  if (flags.format == "html") return server::page_html(report_json(queries, plan));
  if (flags.format == "dot") return report_dot(queries, plan);
  return report_text(queries, plan, flags.why ? planner::Detail::Rejections : planner::Detail::Brief);
}

void add_plan_flags(CLI::App& plan, PlanFlags& flags) {
  plan.add_option("WORKLOAD", flags.workload_file, "The queries and their sources, in YAML or JSON")
      ->required()
      ->type_name("FILE");
  plan.add_option("--format", flags.format, "How to print the plan")
      ->check(CLI::IsMember({"text", "json", "dot", "html"}))
      ->capture_default_str();
  plan.add_flag("--why", flags.why, "In the text, say why each other candidate lost; the JSON always does");
  plan.add_flag("--exhaustive", flags.exhaustive, "Try every plan, as a check on the search");
  add_duration(plan, "--max-staleness", flags.max_staleness, "As for serve")->default_str("1s");
  add_size(plan, "--memory-limit", flags.memory_limit, "In place of the workload's; with neither, there is no limit");
  add_duration(plan, "--time-limit", flags.time_limit, "When to settle for the best plan so far")->default_str("10s");
}

const Command kPlan("plan", "Print the cheapest plan for a workload", [](CLI::App& command) -> Action {
  const auto flags = std::make_shared<PlanFlags>();
  add_plan_flags(command, *flags);
  return [flags] {
    return attempt(
        [&] { fmt::print("{}", server::from_workload(flags->workload_file, [&] { return report(*flags); })); });
  };
});

}  // namespace
}  // namespace precis::cli
