#include <iostream>

#include "cli/command.h"
#include "cli/terminal.h"
#include "spark/task.h"

namespace precis::cli {
namespace {

const Command kPartial("partial", "Build state as a task of `precis sql --spark`", [](CLI::App& flags) -> Action {
  const auto threads = std::make_shared<unsigned>(1);
  flags.add_option("--threads", *threads, "The cores that Spark has given the task")->check(CLI::Range(1, 4096));
  return [threads] { return past_usage([&] { spark::run_task(std::cin, std::cout, *threads); }); };
});

}  // namespace
}  // namespace precis::cli
