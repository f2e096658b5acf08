#include <fmt/format.h>

#include "cli/command.h"
#include "cli/terminal.h"
#include "sql/keeper.h"
#include "tables/append.h"
#include "tables/attached.h"
#include "tables/upkeep.h"

namespace precis::cli {
namespace {

struct TableOptions {
  std::string data_folder;
  std::string table;
  std::vector<std::string> paths;
};

// `change` says what it has done.
Action declare(CLI::App& flags, const std::function<void(CLI::App&, TableOptions&)>& add_paths,
               std::string (*change)(tables::Store&, const TableOptions&, const tables::Job&)) {
  const auto options = std::make_shared<TableOptions>();
  flags.add_option("--data-dir", options->data_folder, "The folder of the tables")->type_name("DIR")->required();
  flags.add_option("TABLE", options->table, "The table's name")->type_name("")->required();
  add_paths(flags, *options);
  return [options, change] {
    return past_usage([&] {
      tables::Store store(options->data_folder, std::nullopt);
      ProgressLine progress;
      const tables::Job job{.progress = std::bind_front(&ProgressLine::show, &progress)};
      const std::string done = change(store, *options, job);
      progress.clear();
      fmt::println(stderr, "{}", done);
      sql::try_compaction(store, options->table, job);
      progress.clear();
      // An earlier crash may have left some.
      store.has_garbage = true;
      store.sweep();
    });
  };
}

std::string ingest(tables::Store& store, const TableOptions& options, const tables::Job& job) {
  std::vector<tables::InputFile> files;
  for (const std::string& path : options.paths) {
    if (std::error_code error; !std::filesystem::is_regular_file(path, error)) {
      fail(ErrorCode::InvalidArgument,
           fmt::format("{}: {}", path, error ? error.message() : "it is not a regular file"));
    }
    files.push_back({std::filesystem::absolute(path), tables::format_of(path), path});
  }
  return fmt::format("added {} rows to {}", tables::append_files(store, options.table, files, job), options.table);
}

std::string attach(tables::Store& store, const TableOptions& options, const tables::Job& job) {
  const tables::TablePtr table = tables::attach(store, options.table, options.paths[0], job);
  const tables::Backfill filled = tables::backfill(store, table->name, job);
  return fmt::format("attached {} files with {} rows as {}{}", table->segments.size(), table->rows, table->name,
                     filled.first_failure ? "; " + filled.first_failure->message : "");
}

const Command kIngest("ingest", "Add the rows of files to a table, all or nothing", [](CLI::App& flags) {
  const auto add_files = [](CLI::App& command, TableOptions& options) {
    command.add_option("FILE", options.paths, "CSV, NDJSON or Parquet")->type_name("")->required();
  };
  return declare(flags, add_files, ingest);
});

const Command kAttach("attach", "Make a table of Parquet files that someone else writes", [](CLI::App& flags) {
  const auto add_folder = [](CLI::App& command, TableOptions& options) {
    command.add_option("FOLDER", options.paths.emplace_back(), "precis never changes it")->type_name("")->required();
  };
  return declare(flags, add_folder, attach);
});

}  // namespace
}  // namespace precis::cli
