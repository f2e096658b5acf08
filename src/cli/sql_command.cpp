#include <editline/readline.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <atomic>
#include <clocale>
#include <csignal>
#include <iostream>

#include "cli/command.h"
#include "cli/terminal.h"
#include "spark/cluster.h"
#include "sql/keeper.h"
#include "sql/session.h"

namespace precis::cli {
namespace {

struct Options {
  std::string data_folder;
  std::optional<sql::Mode> mode = sql::Mode::Auto;
  std::optional<sql::Format> format = sql::Format::Table;
  std::optional<std::string> spark_master;
  std::vector<std::string> scripts;
};

std::atomic<bool> interrupted = false;

class Console : public sql::Printer {
 public:
  using Printer::Printer;

  void report(const std::string& done) override {
    progress.clear();
    fmt::println(stderr, "{}", done);
  }

  ProgressLine progress;

 private:
  void write(std::string_view text) override {
    if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0) return;
    fail(ErrorCode::Unavailable, "cannot write the result: " + std::generic_category().message(errno));
  }
};

class Shell {
 public:
  explicit Shell(const Options& options)
      : mode_(*options.mode),
        database_(options.data_folder, std::nullopt, tables::Creation::WithFirstTable),
        was_missing_(!catalog().exists()),
        session_(database_, sql::Trust::Local),
        console_(*options.format),
        job_{Cancellation([] { return interrupted.load(); }),
             std::bind_front(&ProgressLine::show, &console_.progress)} {
    if (!options.spark_master) return;
    job_.cluster = &cluster_.emplace(*options.spark_master, std::bind_front(&Console::report, &console_));
  }

  void run(const std::string& script) {
    session_.run(script, mode_, console_, job_);
    if (cluster_) tidy_up();
  }
  void tidy_up() { sql::tidy_up(database_.store(), job_); }

  // Its name may have been mistyped.
  void tell_of_missing_folder() {
    if (!was_missing_) return;
    const std::string folder = catalog().folder();
    if (catalog().exists()) return fmt::println(stderr, "{} is a new data folder", folder);
    fmt::println(stderr, "{} is not a data folder, so there are no tables; CREATE TABLE would make it one", folder);
  }

  // Each statement runs as soon as it is whole, so that another program can hold a conversation.
  void run_piped() {
    std::ios::sync_with_stdio(false);
    std::string script;
    for (std::string line; std::getline(std::cin, line);) {
      script += (script.empty() && line.starts_with("\xEF\xBB\xBF") ? line.substr(3) : line) + '\n';
      if (line.contains(';') && sql::is_complete(script)) run(std::exchange(script, {}));
    }
    run(script);
  }

  void run_prompt() {
    std::setlocale(LC_CTYPE, "");  // NOLINT(concurrency-mt-unsafe): the other threads are idle.
    // It would read here what the cluster is to read.
    std::optional<sql::Keeper> keeper;
    if (!cluster_) keeper.emplace(database_.store(), sql::Keeper::Compaction::Automatic);
    struct sigaction on_interrupt{};
    on_interrupt.sa_handler = [](int) { interrupted = true; };
    sigaction(SIGINT, &on_interrupt, nullptr);
    rl_outstream = stderr;
    tell_of_missing_folder();
    fmt::println(stderr, "End each statement with a semicolon. Ctrl-C stops one, and Ctrl-D leaves.");
    for (std::string script;;) {
      const std::unique_ptr<char, void (*)(void*)> line(readline(script.empty() ? "precis> " : "   ...> "), std::free);
      if (!line) fmt::println(stderr, "");
      if (interrupted.exchange(false)) {
        script.clear();
        continue;
      }
      if (!line) return;
      script += (script.empty() ? "" : "\n") + std::string(line.get());
      if (!sql::is_complete(script)) continue;
      if (!script.empty()) add_history(script.c_str());
      const Result<void> done = attempt([&] { run(std::exchange(script, {})); });
      console_.progress.clear();
      if (const bool stopped = interrupted.exchange(false); !done)
        fmt::println(stderr, "{}", stopped ? "Stopped." : done.error().message);
    }
  }

 private:
  tables::Catalog& catalog() { return database_.store().catalog(); }

  sql::Mode mode_;
  sql::Database database_;
  bool was_missing_;
  sql::Session session_;
  Console console_;
  std::optional<spark::Cluster> cluster_;
  tables::Job job_;
};

void run_sql(const Options& options) {
  Shell shell(options);
  const Result<void> done = attempt([&] {
    for (const std::string& script : options.scripts) shell.run(script);
    if (options.scripts.empty()) ::isatty(STDIN_FILENO) == 1 ? shell.run_prompt() : shell.run_piped();
  });
  shell.tidy_up();
  shell.tell_of_missing_folder();
  if (!done) throw Failure(done.error());
}

template <class Choice>
void add_choice(CLI::App& flags, const std::string& flag, std::optional<Choice>& target,
                std::span<const std::string_view> names, const std::string& help) {
  const auto parse = [names](const std::string& text) {
    const auto found = std::ranges::find(names, text);
    return found == names.end() ? std::nullopt : std::optional(static_cast<Choice>(found - names.begin()));
  };
  add_parsed(flags, flag, target, parse, fmt::format("one of {}", fmt::join(names, ", ")), help)
      ->type_name(fmt::to_string(fmt::join(names, "|")))
      ->default_str(std::string(names[0]));
}

const Command kSql("sql", "Run SQL over the tables", [](CLI::App& flags) -> Action {
  const auto options = std::make_shared<Options>();
  flags.add_option("--data-dir", options->data_folder, "The folder of the tables")->type_name("DIR")->required();
  add_choice(flags, "--mode", options->mode, sql::kModeNames, "strict: only from views; raw: never from views");
  add_choice(flags, "--format", options->format, sql::kFormatNames, "How to print results");
  flags.add_option("--spark", options->spark_master, "Have this Spark cluster read the segments that lack state")
      ->type_name("MASTER");
  flags.add_option("STATEMENTS", options->scripts, "Without them: standard input, or a prompt")
      ->type_name("")
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  return [options] { return past_usage([&] { run_sql(*options); }); };
});

}  // namespace
}  // namespace precis::cli
