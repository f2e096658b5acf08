#include "sql/session.h"

#include <fmt/format.h>

#include <algorithm>

#include "sql/definitions.h"
#include "tables/attached.h"
#include "tables/sql_text.h"

namespace precis::sql {
namespace {

constexpr std::size_t kMostKeptPlans = 512;
constexpr int kMostTries = 5;

// They change how fast a query is, or nothing that the rewrite does not see.
bool is_harmless(const std::string& setting) {
  return std::ranges::contains(
      std::array{"timezone", "threads", "memory_limit", "max_memory", "temp_directory", "preserve_insertion_order",
                 "explain_output", "default_order", "default_null_order"},
      setting);
}

void require_as_asked(const Rewriter& rewriter, Mode mode) {
  if (rewriter.cluster_failure()) throw Failure(*rewriter.cluster_failure());
  if (mode == Mode::Strict && rewriter.reads_raw_rows())
    fail(ErrorCode::Unsupported, "strict mode reads no raw rows: " + rewriter.execution().reason);
}

// Puts precis's account before DuckDB's plan.
class Explained : public Output {
 public:
  Explained(Output& output, const Execution& execution) : output_(output), execution_(execution) {}

  void begin(const std::vector<Column>& columns) override {
    output_.begin(columns);
    if (execution_.explanation.empty()) return;
    const std::string account = tables::join(execution_.explanation, "\n");
    output_.row(std::array<Cell, 2>{"precis", account});
  }
  void row(std::span<const Cell> cells) override { output_.row(cells); }
  void end(const Execution& execution) override { output_.end(execution); }
  void report(const std::string& done) override { output_.report(done); }
  Spelling spelling() const override { return Spelling::Text; }

 private:
  Output& output_;
  const Execution& execution_;
};

}  // namespace

Session::Session(Database& database, Trust trust, std::optional<Millis> time_limit)
    : database_(database),
      connection_(database.store().engine()),
      executor_(connection_, trust),
      time_limit_(time_limit) {
  connection_.find_table = [this](const std::string& name) { return database_.store().files_of(table(name)); };
}

void Session::run(std::string_view script, Mode mode, Output& output, const tables::Job& job) {
  within_limits(script, job, [&] {
    for (const Statement& statement : split_statements(script)) run(statement, mode, output, job);
  });
}

Signature Session::describe(const std::string& statement, const Cancellation& cancellation) {
  Signature signature;
  within_limits(statement, {cancellation}, [&] {
    const tables::Catalog::Lease lease = database_.store().catalog().lease();
    take_snapshot();
    const std::optional<OwnStatement> own = parse_own(statement);
    signature = own ? Signature{Definitions::columns_of(*own), {}} : executor_.describe(statement);
  });
  return signature;
}

void Session::within_limits(std::string_view script, const tables::Job& job, absl::FunctionRef<void()> work) {
  if (script.contains('\0')) fail(ErrorCode::InvalidArgument, "the SQL holds a NUL byte; it must be UTF-8 text");
  start_clock(job);
  const Result<void> done = attempt(work);
  connection_.set_cancellation({});
  connection_.forget_scans();
  if (done) return;
  if (time_limit_ && done.error().message.ends_with("timed out")) {
    fail(ErrorCode::TooLarge,
         fmt::format("the query took longer than --sql-timeout, which is {}", format_duration(*time_limit_)));
  }
  throw Failure(done.error());
}

void Session::start_clock(const tables::Job& job) {
  connection_.set_cancellation(time_limit_ ? job.cancellation.within(clock_span(*time_limit_)) : job.cancellation);
}

void Session::run(const Statement& statement, Mode mode, Output& output, const tables::Job& job) {
  const tables::Catalog::Lease lease = database_.store().catalog().lease();
  take_snapshot();

  const std::string key = fmt::format("{} {} {}", std::to_underlying(mode), connection_.zone(), statement.text);
  if (run_kept(statement, key, output)) return;

  Definitions definitions(database_.store(), connection_, executor_, job);
  if (const std::optional<OwnStatement> own = parse_own(statement.text)) {
    if (!unknown_setting_.empty() && !own->query.empty()) {
      fail(ErrorCode::Unsupported, fmt::format("no view can be made once {} has been set", unknown_setting_));
    }
    definitions.run(*own, statement.accuracy, output);
    return start_clock(job);
  }
  const Parsed parsed = executor_.parse(statement.text);
  if (parsed.kind == Parsed::Kind::Query || parsed.kind == Parsed::Kind::Explain) {
    run_query(statement, parsed, mode, key, output, job);
  } else if (parsed.kind == Parsed::Kind::SetZone) {
    connection_.set_zone(parsed.name);
  } else if (!definitions.run(parsed, output)) {
    run_other(statement, parsed, mode, output, job);
  }
}

void Session::take_snapshot() {
  const tables::SnapshotPtr before = std::exchange(snapshot_, database_.published_snapshot());
  tables_.clear();
  connection_.forget_scans();
  const std::uint64_t evictions = database_.store().hot_state().evictions();
  if (std::exchange(evictions_seen_, evictions) != evictions) kept_plans_.clear();
  if (snapshot_ == before) return;
  std::erase_if(kept_plans_, [&](const auto& kept) {
    return std::ranges::any_of(kept.second.tables,
                               [&](const tables::TablePtr& used) { return snapshot_->find(used->name) != used; });
  });
}

tables::TablePtr Session::table(const std::string& name) {
  const auto known =
      std::ranges::find_if(tables_, [&](const tables::TablePtr& used) { return tables::same_name(used->name, name); });
  if (known != tables_.end()) return *known;
  return tables_.emplace_back(
      tables::follow_folder(database_.store(), snapshot_->table(name), connection_.cancellation()));
}

// Whether an attached folder has changed its columns before the statement, or a file under it.
bool Session::tables_have_moved() {
  return std::ranges::any_of(tables_, [&](const tables::TablePtr& used) {
    if (!used->schema.attached()) return false;
    return used->schema != snapshot_->table(used->name)->schema ||
           !std::ranges::all_of(used->segments, [&](const tables::SegmentPtr& segment) {
             return tables::is_unchanged(*used, *segment);
           });
  });
}

Rewriter::Rules Session::rules_for(const Statement& statement, Mode mode, const tables::Job& job) const {
  const auto targets = database_.declared_targets.load();
  const auto declared = targets->find(statement.text);
  const summary::AccuracyTarget target =
      statement.accuracy.value_or(declared == targets->end() ? summary::AccuracyTarget::exact() : declared->second);
  if (unknown_setting_.empty()) {
    return {.mode = mode,
            .target = target,
            .observed = database_.on_sighting != nullptr,
            .offload = job.cluster && mode == Mode::Auto ? &job : nullptr};
  }
  return {Mode::Raw, target, false,
          fmt::format("{} has been set, which may change what the query means", unknown_setting_)};
}

bool Session::run_kept(const Statement& statement, const std::string& key, Output& output) {
  const auto found = kept_plans_.find(key);
  if (found == kept_plans_.end()) return false;
  const KeptPlan& kept = found->second;
  if (!std::ranges::all_of(kept.tables, [&](const tables::TablePtr& used) { return table(used->name) == used; }))
    return false;
  executor_.run(kept.plan, true, output, [] {});
  output.end(kept.execution);
  for (const SightingPtr& sighting : kept.sightings) database_.on_sighting(sighting, statement.text);
  return true;
}

void Session::run_query(const Statement& statement, const Parsed& parsed, Mode mode, const std::string& key,
                        Output& output, const tables::Job& job) {
  Rewriter::Rules rules = rules_for(statement, mode, job);
  rules.runs = parsed.kind == Parsed::Kind::Query || parsed.analyze;
  for (int tries = 1;; ++tries) {
    Rewriter rewriter(database_, connection_, std::bind_front(&Session::table, this), rules);
    const Execution& execution = rewriter.execution();
    bool writing = false;
    const Result<void> done = attempt([&] {
      const Executor::Plan plan = executor_.plan(statement.text, rewriter);
      require_as_asked(rewriter, rules.runs ? mode : Mode::Auto);
      Explained explained(output, execution);
      executor_.run(plan, execution.used_state && execution.reason.empty(),
                    parsed.kind == Parsed::Kind::Explain ? explained : output, [&] {
                      if (rewriter.reads_raw_rows() && tables_have_moved())
                        fail(ErrorCode::Unavailable, "the table's files keep changing under the query");
                      writing = true;
                    });
      output.end(execution);
      if (parsed.kind != Parsed::Kind::Query || !plan.can_run_again || !rewriter.reads_only_memory()) return;
      if (kept_plans_.size() == kMostKeptPlans) kept_plans_.clear();
      kept_plans_.insert_or_assign(key, KeptPlan{plan, execution, tables_, rewriter.sightings()});
    });
    if (tries == 1 && parsed.kind == Parsed::Kind::Query && (done || done.error().code == ErrorCode::Unsupported)) {
      for (const SightingPtr& sighting : rewriter.sightings()) database_.on_sighting(sighting, statement.text);
    }
    if (done) return;
    connection_.cancellation().check();
    if (writing || rewriter.cluster_failure() || tries == kMostTries) throw Failure(done.error());
    if (tables_have_moved()) {
      take_snapshot();
    } else if (mode == Mode::Auto && rewriter.estimates()) {
      rules.target = summary::AccuracyTarget::exact();
    } else if (mode == Mode::Auto && execution.used_state) {
      // An error is reported as the raw rows give it, and one that only the view has costs no answer.
      rules.mode = Mode::Raw;
      rules.why_raw = "the view failed: " + done.error().message;
    } else {
      throw Failure(done.error());
    }
  }
}

void Session::run_other(const Statement& statement, const Parsed& parsed, Mode mode, Output& output,
                        const tables::Job& job) {
  kept_plans_.clear();
  Rewriter rewriter(database_, connection_, std::bind_front(&Session::table, this), rules_for(statement, mode, job));
  const auto planned = [&] { require_as_asked(rewriter, mode); };
  if (executor_.run(statement.text, rewriter, planned, output)) output.end(rewriter.execution());
  if (parsed.kind == Parsed::Kind::Setting && !is_harmless(parsed.name)) unknown_setting_ = parsed.name;
}

}  // namespace precis::sql
