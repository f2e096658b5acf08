#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>
#include <CLI/CLI.hpp>

#include "base/size.h"
#include "server/serve.h"

namespace {

using precis::server::ServeOptions;

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;

// A flag whose text `parse` turns into the target's value, or into nothing.
template <class Target, class Parse>
CLI::Option* add_parsed(CLI::App& command, const std::string& flag, Target& target, Parse parse,
                        const std::string& expected, const std::string& help) {
  const auto set = [&target, parse, flag, expected](const std::string& text) {
    target = parse(text);
    if (!target) throw CLI::ValidationError(flag, "'" + text + "' is not " + expected);
  };
  return command.add_option_function<std::string>(flag, set, help);
}

void add_serve_flags(CLI::App& serve, ServeOptions& options) {
  const std::string duration = "a duration such as 0s, 500ms or 1h30m";
  serve.add_option("--upstream", options.upstream.url, "The Prometheus server, such as http://localhost:9090")
      ->type_name("URL")
      ->required();
  serve.add_option("--listen", options.listen, "Where to accept requests")
      ->type_name("HOST:PORT")
      ->capture_default_str();
  serve.add_option("--workload", options.workload_file, "Queries to plan for, with their periods and pins")
      ->type_name("FILE");
  add_parsed(serve, "--max-staleness", options.max_staleness, precis::parse_duration, duration,
             "How long before its request an answer may have been true")
      ->type_name("DURATION")
      ->default_str("1s");
  add_parsed(serve, "--allowed-lateness", options.allowed_lateness, precis::parse_duration, duration,
             "Promise that no sample arrives further behind the newest one; by default, whatever the upstream accepts")
      ->type_name("DURATION");
  add_parsed(serve, "--memory-limit", options.memory_limit, precis::parse_size, "a size such as 512MiB or 4GiB",
             "The most state to keep")
      ->type_name("SIZE")
      ->default_str("1GiB");
  serve
      .add_option("--upstream-concurrency", options.upstream.concurrency, "The most requests in flight to the upstream")
      ->type_name("N")
      ->check(CLI::Range(1, 10'000).description(""))
      ->capture_default_str();
  serve
      .add_option("--upstream-ca-file", options.upstream.ca_file,
                  "Trust these certificate authorities, not the system's")
      ->type_name("FILE");
}

}  // namespace

int main(int argc, char** argv) try {
  spdlog::set_default_logger(spdlog::stderr_color_mt("precis"));
  spdlog::set_pattern("%Y-%m-%dT%H:%M:%S.%e%z %^%l%$ %v");

  CLI::App app("precis makes repeated queries cheap.", "precis");
  app.set_version_flag("--version", "precis " PRECIS_VERSION);
  app.require_subcommand(1);
  ServeOptions options;
  add_serve_flags(*app.add_subcommand("serve", "Answer PromQL in front of Prometheus"), options);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kWrongUsage;
  }

  const precis::Result<void> served = precis::server::serve(options);
  if (served) return 0;
  fmt::println(stderr, "precis: {}", served.error().message);
  return served.error().code == precis::ErrorCode::InvalidArgument ? kWrongUsage : kFailure;
} catch (const std::exception& error) {
  std::cerr << "precis: " << error.what() << '\n';
  return kFailure;
}
