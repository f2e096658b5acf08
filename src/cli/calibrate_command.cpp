#include <fmt/format.h>

#include <cmath>

#include "cli/upstream_flags.h"
#include "metrics/calibration.h"
#include "sql/calibration.h"

namespace precis::cli {
namespace {

struct CalibrateFlags {
  http::ClientOptions upstream;
  std::string selector = "up";
};

void calibrate(const CalibrateFlags& flags) {
  planner::OperationCosts costs;
  for (const auto& [name, field] : planner::kOperationCosts) costs.*field = std::nan("");
  if (!flags.upstream.url.empty()) metrics::calibrate_upstream(http::Client(flags.upstream), flags.selector, costs);
  metrics::calibrate_engine(costs);
  sql::calibrate_tables(costs);

  fmt::println(
      "# Nanoseconds, for a workload file. Whatever is left out keeps its default.\ndeployment:\n  operation_costs:");
  for (const auto& [name, field] : planner::kOperationCosts) {
    if (!std::isnan(costs.*field)) fmt::println("    {}: {:.{}f}", name, costs.*field, costs.*field < 20 ? 2 : 0);
  }
}

const Command kCalibrate("calibrate", "Measure the operation costs of this machine", [](CLI::App& command) -> Action {
  const auto flags = std::make_shared<CalibrateFlags>();
  CLI::Option* upstream = add_upstream_flags(command, flags->upstream, "Measure this Prometheus server too");
  command
      .add_option("--selector", flags->selector,
                  "Its series to measure on: best some hundreds, with six hours of samples")
      ->type_name("SELECTOR")
      ->capture_default_str()
      ->needs(upstream);
  return [flags] { return attempt([&] { calibrate(*flags); }); };
});

}  // namespace
}  // namespace precis::cli
