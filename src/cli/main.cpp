#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <filesystem>
#include <map>

#include "cli/command.h"
#include "server/log.h"

// The bodies of CLI11's functions, which every other file only declares.
#include <CLI/impl/App_inl.hpp>
#include <CLI/impl/Argv_inl.hpp>
#include <CLI/impl/Config_inl.hpp>
#include <CLI/impl/Encoding_inl.hpp>
#include <CLI/impl/ExtraValidators_inl.hpp>
#include <CLI/impl/Formatter_inl.hpp>
#include <CLI/impl/Option_inl.hpp>
#include <CLI/impl/Split_inl.hpp>
#include <CLI/impl/StringTools_inl.hpp>
#include <CLI/impl/TypeTools_inl.hpp>
#include <CLI/impl/Validators_inl.hpp>

namespace {

using precis::cli::Command;

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;

// The bundled ncurses knows only the folder of the machine that built it, and cannot read the system's.
void find_packaged_terminals() {
  std::error_code ignored;
  const auto program = std::filesystem::read_symlink("/proc/self/exe", ignored);
  const auto folder = program.parent_path().parent_path() / "share/precis/terminfo";
  if (exists(folder, ignored))
    setenv("TERMINFO_DIRS", folder.c_str(), 1);  // NOLINT(concurrency-mt-unsafe): no thread yet
}

}  // namespace

std::vector<const Command*>& Command::all() {
  static std::vector<const Command*> commands;
  return commands;
}

int main(int argc, char** argv) try {
  find_packaged_terminals();
  spdlog::set_default_logger(spdlog::stderr_color_mt("precis"));
  spdlog::set_pattern("%Y-%m-%dT%H:%M:%S.%e%z %^%l%$ %v");

  CLI::App app("precis makes repeated queries cheap.", "precis");
  app.set_version_flag("--version", "precis " PRECIS_VERSION);
  app.require_subcommand(1);
  app.failure_message([](const CLI::App* failed, const CLI::Error& error) {
    return precis::server::without_credentials(CLI::FailureMessage::simple(failed, error));
  });
  std::map<const CLI::App*, precis::cli::Action> actions;
  for (const Command* command : Command::all()) {
    CLI::App* flags = app.add_subcommand(command->name, command->help);
    actions[flags] = command->declare(*flags);
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kWrongUsage;
  }

  const precis::Result<void> done = actions.at(app.get_subcommands().front())();
  if (done) return 0;
  fmt::println(stderr, "precis: {}", done.error().message);
  return done.error().code == precis::ErrorCode::InvalidArgument ? kWrongUsage : kFailure;
} catch (const std::exception& error) {
  std::cerr << "precis: " << error.what() << '\n';
  return kFailure;
}
