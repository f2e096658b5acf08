#include "spark/cluster.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <numeric>

#include "spark/driver.h"
#include "spark/messages.h"
#include "tables/attached.h"
#include "tables/state_file.h"

namespace precis::spark {
namespace {

using tables::Partial;

// The largest come first, since the job deals them out in turn.
std::string request_for(const tables::Catalog& catalog, const tables::Table& table, std::span<const Partial> partials) {
  std::vector<std::size_t> numbers(partials.size());
  std::ranges::iota(numbers, 0);
  std::ranges::stable_sort(numbers, std::greater(),
                           [&](std::size_t number) { return partials[number].segment->bytes; });
  Heading heading{catalog.state_folder(), table.schema, {}};
  std::string orders;
  std::uint64_t bytes = 0;
  for (const std::size_t number : numbers) {
    const auto& [view, segment] = partials[number];
    const auto place = static_cast<std::size_t>(
        std::ranges::find(heading.views, view->fingerprint, &tables::View::fingerprint) - heading.views.begin());
    if (place == heading.views.size()) heading.views.push_back(*view);
    orders += to_line(Order{
        number, place, {segment->id, segment->name, segment->rows, segment->bytes}, catalog.path_of(table, *segment)});
    bytes += segment->bytes;
  }
  return fmt::format("{} {}\n{}{}", partials.size(), bytes, to_line(heading), orders);
}

// Spark wraps the cause in the stack traces of two languages.
std::string cause_in(const std::string& trace) {
  std::string cause = "the job has ended";
  if (!RE2::PartialMatch(trace, R"(RuntimeError: (?:precis: )?([^\r]+))", &cause) &&
      !RE2::PartialMatch(trace, R"((?:Exception|Error): ([^\r]+))", &cause)) {
    RE2::PartialMatch(trace, R"(^failed ([^\r]+))", &cause);
  }
  return cause;
}

// A receipt is believed only if this machine reads the very bytes that the executor wrote.
tables::PartialOutcome checked(const Receipt& receipt, const Partial& partial, const tables::Catalog& catalog,
                               const tables::Table& table) {
  if (receipt.state && !tables::is_intact(catalog.state_folder(), *receipt.state)) {
    fail(ErrorCode::Unavailable,
         fmt::format("{} is not as an executor wrote it; the data folder must be on storage that they share",
                     (catalog.state_folder() / receipt.state->name).string()));
  }
  if (receipt.state) return {partial, *receipt.state};
  if (receipt.error.value().code == ErrorCode::Unavailable && tables::is_unchanged(table, *partial.segment)) {
    fail(ErrorCode::Unavailable,
         fmt::format("{}: {}; the table must be on storage that they share, under the same path",
                     catalog.path_of(table, *partial.segment).string(), receipt.error->message));
  }
  return {partial, std::unexpected(*receipt.error)};
}

}  // namespace

Cluster::Cluster(std::string master, Report report) : master_(std::move(master)), report_(std::move(report)) {}

Cluster::~Cluster() = default;

std::unique_ptr<Driver> Cluster::started_driver(const tables::Job& job) {
  if (idle_driver_) return std::move(idle_driver_);
  const Instant began = Clock::now();
  auto driver = std::make_unique<Driver>(master_, [&] {
    job.cancellation.check();
    job.progress("starting Spark at " + master_);
  });
  report_(fmt::format("Spark started in {:.1f} s", seconds(millis(Clock::now() - began))));
  return driver;
}

void Cluster::build(const tables::Catalog& catalog, const tables::Table& table, std::span<const Partial> partials,
                    const tables::Job& job, tables::TakeOutcomes take) {
  // Any failure ends it, and with it the tasks that still run.
  std::unique_ptr<Driver> driver = started_driver(job);
  const Instant began = Clock::now();
  driver->send(request_for(catalog, table, partials));

  std::vector<bool> answered(partials.size());
  std::size_t answers = 0;
  const auto waiting = [&] {
    job.cancellation.check();
    job.progress(fmt::format("Spark has built {} of {} state files; its log is {}", answers, partials.size(),
                             driver->log_path().string()));
  };
  std::string last_word;
  while (last_word.empty()) {
    std::vector<tables::PartialOutcome> outcomes;
    const Result<void> read = attempt([&] {
      for (const std::string& line : driver->receive(waiting)) {
        if (!line.starts_with('{')) {
          last_word = line;
          break;
        }
        const auto receipt = from_line<Receipt>(line);
        if (answered.at(receipt.number)) continue;
        answered[receipt.number] = true;
        outcomes.push_back(checked(receipt, partials[receipt.number], catalog, table));
      }
    });
    // Those before a bad one are good.
    answers += outcomes.size();
    take(std::move(outcomes));
    if (!read) throw Failure(read.error());
    waiting();
  }
  if (last_word != "done") driver->fail_with(cause_in(last_word));
  if (answers < partials.size()) driver->fail_with("it lost the results of some tasks");
  report_(fmt::format("Spark built {} state files in {:.2f} s", answers, seconds(millis(Clock::now() - began))));
  idle_driver_ = std::move(driver);
}

}  // namespace precis::spark
