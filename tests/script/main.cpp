// Runs Prometheus's test scripts on precis's engine.

#include <fmt/format.h>

#include <array>
#include <fstream>
#include <iostream>
#include <sstream>

#include "base/overloaded.h"
#include "judge.h"
#include "versions.h"

namespace precis::script {
namespace {

constexpr std::string_view kUsage = "usage: promql-script [--dialect VERSION] [--list-skipped] FILE...";

struct Tally {
  bool lists_skipped = false;
  std::array<int, 3> counts{};

  void add(std::string_view path, const Eval& eval, const Verdict& verdict) {
    ++counts.at(std::to_underlying(verdict.kind));
    const bool failed = verdict.kind == Verdict::Kind::Failed;
    if (failed || (lists_skipped && verdict.kind == Verdict::Kind::Skipped)) {
      fmt::println("{}:{}: {}: {}: {}", path, eval.line, failed ? "failed" : "skipped", verdict.reason, eval.query);
    }
  }
};

void run_file(const std::string& path, const promql::Dialect& dialect, Tally& tally) {
  const std::ifstream file(path);
  if (!file) fail(ErrorCode::Unavailable, fmt::format("{}: {}", path, std::generic_category().message(errno)));
  const auto commands = attempt([&] { return read_script((std::ostringstream() << file.rdbuf()).str()); });
  if (!commands) fail(ErrorCode::Corrupt, fmt::format("{}: {}", path, commands.error().message));
  Storage storage;
  for (const Command& command : *commands) {
    std::visit(Overloaded{[&](const Clear&) { storage.clear(); }, [&](const Load& load) { storage.load(load); },
                          [&](const Eval& eval) { tally.add(path, eval, judge(eval, storage, dialect)); }},
               command);
  }
}

bool run(std::span<char*> arguments) {
  std::string_view version = kNewestVersion;
  std::vector<std::string> paths;
  Tally tally;
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    const std::string_view argument = arguments[index];
    if (argument == "--dialect" && index + 1 < arguments.size()) {
      version = arguments[++index];
    } else if (argument == "--list-skipped") {
      tally.lists_skipped = true;
    } else if (argument.starts_with('-')) {
      fail(ErrorCode::InvalidArgument, std::string(kUsage));
    } else {
      paths.emplace_back(argument);
    }
  }
  if (paths.empty()) fail(ErrorCode::InvalidArgument, std::string(kUsage));
  const promql::Dialect dialect = dialect_of(version);
  for (const std::string& path : paths) run_file(path, dialect, tally);
  const auto [passed, failed, skipped] = tally.counts;
  fmt::println("{} passed, {} failed, {} skipped", passed, failed, skipped);
  return failed == 0;
}

}  // namespace
}  // namespace precis::script

int main(int argc, char** argv) try {
  return precis::script::run(std::span(argv, static_cast<std::size_t>(argc)).subspan(1)) ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "promql-script: " << error.what() << '\n';
  const auto* failure = dynamic_cast<const precis::Failure*>(&error);
  return failure != nullptr && failure->error.code == precis::ErrorCode::InvalidArgument ? 2 : 1;
}
