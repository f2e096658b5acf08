#include <fmt/format.h>

#include "cli/terminal.h"
#include "cli/upstream_flags.h"
#include "importer/import.h"

namespace precis::cli {
namespace {

std::optional<Millis> parse_period(std::string_view text) {
  const std::optional<Millis> span = parse_duration(text);
  return span > 0 ? span : std::nullopt;
}

void add_import_flags(CLI::App& command, importer::Options& options) {
  command.add_option("FILE", options.files, "Grafana dashboards, rule files, manifests, query logs or .sql files")
      ->type_name("FILE")
      ->required();
  const auto set_variables = [&options](const std::vector<std::string>& texts) {
    for (const std::string& text : texts) {
      const std::size_t equals = text.find('=');
      if (equals == std::string::npos) throw CLI::ValidationError("--var", "it must be NAME=VALUE");
      options.variables[text.substr(0, equals)].push_back(text.substr(equals + 1));
    }
  };
  command
      .add_option_function<std::vector<std::string>>("--var", set_variables,
                                                     "A dashboard variable's value; repeat it to select several")
      ->type_name("NAME=VALUE")
      ->allow_extra_args(false);
  add_upstream_flags(command, options.upstream, "Ask this server for the variables that have no value");
  add_header_flag(command, options.headers);
  add_parsed(command, "--every", options.every, parse_period, "a duration such as 30s",
             "The period of queries whose file gives none")
      ->type_name("DURATION");
  add_parsed(command, "--scrape-interval", options.scrape_interval, parse_period, "a duration such as 30s",
             "As set in Grafana's data source")
      ->type_name("DURATION")
      ->default_str("15s");
  command.add_option("--data-dir", options.data_folder, "Take the columns and sizes of tables from this folder")
      ->type_name("DIR");
}

const Command kImport("import", "Make a workload of dashboards, rules, query logs and SQL", [](CLI::App& flags) {
  const auto options = std::make_shared<importer::Options>();
  add_import_flags(flags, *options);
  return Action([options] {
    const auto tell = [](const std::string& line) { fmt::println(stderr, "{}", line); };
    return past_usage([&] { fmt::print("{}", importer::import_files(*options, tell)); });
  });
});

}  // namespace
}  // namespace precis::cli
