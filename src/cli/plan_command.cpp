#include <fmt/format.h>

#include "base/size.h"
#include "cli/command.h"
#include "planner/report.h"
#include "server/front_ends.h"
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
  if (flags.format == "dot") return report_dot(queries, plan);
  return report_text(queries, plan, flags.why ? planner::Detail::Rejections : planner::Detail::Brief);
}

void add_plan_flags(CLI::App& plan, PlanFlags& flags) {
  const std::string duration = "a duration such as 0s, 500ms or 1h30m";
  plan.add_option("WORKLOAD", flags.workload_file, "The queries and their sources, in YAML or JSON")
      ->required()
      ->type_name("FILE");
  plan.add_option("--format", flags.format, "How to print the plan")
      ->check(CLI::IsMember({"text", "json", "dot"}))
      ->capture_default_str();
  plan.add_flag("--why", flags.why, "In the text, say why each other candidate lost; the JSON always does");
  plan.add_flag("--exhaustive", flags.exhaustive, "Try every plan, as a check on the search");
  add_parsed(plan, "--max-staleness", flags.max_staleness, parse_duration, duration, "As for serve")
      ->type_name("DURATION")
      ->default_str("1s");
  add_parsed(plan, "--memory-limit", flags.memory_limit, parse_size, "a size such as 512MiB or 4GiB",
             "In place of the workload's; with neither, there is no limit")
      ->type_name("SIZE");
  add_parsed(plan, "--time-limit", flags.time_limit, parse_duration, duration,
             "When to settle for the best plan so far")
      ->type_name("DURATION")
      ->default_str("10s");
}

const Command kPlan("plan", "Print the cheapest plan for a workload", [](CLI::App& command) -> Action {
  const auto flags = std::make_shared<PlanFlags>();
  add_plan_flags(command, *flags);
  return [flags] {
    // A fault in the file is a failure, and not wrong usage.
    return attempt([&] { fmt::print("{}", report(*flags)); }).transform_error([&](const Error& error) {
      return Error{ErrorCode::Unavailable, fmt::format("{}: {}", flags->workload_file, error.message)};
    });
  };
});

}  // namespace
}  // namespace precis::cli
