#include "sql/advisor.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <bit>
#include <ranges>

#include "planner/report.h"
#include "planner/table_costs.h"
#include "sql/planned_views.h"
#include "tables/upkeep.h"

namespace precis::sql {
namespace {

using tables::View;

constexpr std::size_t kMostHabits = 1000;
constexpr std::uint64_t kLeastSightings = 3;
// A view is first paid for by a backfill, which the planner's steady state leaves out. So a query must have cost as
// much as this many statements, and as much as grouping its table once.
constexpr double kLeastSpentStatements = 250;
constexpr auto kReplanEvery = std::chrono::minutes(10);
constexpr auto kForgetAfter = std::chrono::hours(1);

std::string shape_of(const Sighting& sighting) {
  const planner::Demand& demand = sighting.lowered.demand;
  const summary::AccuracyTarget& target = sighting.target;
  std::string shape = fmt::format("{} {} {} {} {} {} {}", demand.source, sighting.zone, sighting.lowered.trails,
                                  std::bit_width(static_cast<std::uint64_t>(demand.window)), target.error_bound(),
                                  target.allowed_failure(),
                                  target.metric().transform(std::to_underlying<summary::AccuracyMetric>).value_or(9));
  for (const planner::Condition& condition : demand.filter) shape += "\nwhere " + condition.text;
  for (const Scalar& group : sighting.aggregation.groups) shape += "\nby " + group.sql;
  for (const auto& [measure, lowered] : std::views::zip(sighting.aggregation.measures, demand.measures)) {
    shape += fmt::format("\n{} {} {} {}", measure.function, lowered.intent.index(), lowered.accuracy.is_exact(),
                         lowered.value);
    for (const std::string& counted : lowered.counted) shape += ' ' + counted;
  }
  return shape;
}

// However long ago a range lies, there is state only for the time that the table spans.
void fit_to_table(planner::Demand& demand, const planner::Source& table) {
  if (!table.rows || demand.window == 0) return;
  const auto span = static_cast<Millis>(std::min(*table.rows / table.rows_per_second, seconds(100 * kYear))) * kSecond;
  if (demand.offset > 0) demand.offset = std::max<Millis>(span - demand.window, 0);
}

}  // namespace

Millis Advisor::Habit::period() const {
  const Millis average = millis(last_seen - first_seen) / static_cast<Millis>(std::max<std::uint64_t>(count, 2) - 1);
  return std::max(average / kSecond * kSecond, kSecond);
}

Advisor::Advisor(Database& database, planner::Workload workload, std::uint64_t memory_limit)
    : database_(database), workload_(std::move(workload)) {
  prepare(workload_)();
  // The other half is for the queries themselves.
  workload_.deployment.memory_limit = static_cast<double>(memory_limit) / 2;
  workload_.deployment.raw_data_retained = true;
  plan_json_ = planner::report_json({}, {workload_.deployment.prices});
  database_.costs = workload_.deployment.costs;
  database_.on_sighting = std::bind_front(&Advisor::observe, this);
}

std::function<void()> Advisor::prepare(planner::Workload workload) {
  std::erase_if(workload.queries, [](const auto& query) { return query.language != planner::Language::Sql; });
  const auto targets = std::make_shared<Database::Targets>();
  for (const planner::WorkloadQuery& query : workload.queries) {
    const Statement statement = statement_of(query);
    // Where one text is declared twice, a request cannot say which it is.
    const auto [target, is_new] = targets->emplace(statement.text, *statement.accuracy);
    if (statement.accuracy->error_bound() < target->second.error_bound()) target->second = *statement.accuracy;
  }
  return [this, targets, workload = std::move(workload)] {
    database_.declared_targets = targets;
    const std::scoped_lock lock(mutex_);
    next_workload_ = workload;
  };
}

void Advisor::observe(const SightingPtr& sighting, const std::string& text) {
  if (database_.declared_targets.load()->contains(text)) return;
  std::string shape = shape_of(*sighting);
  const Instant now = Clock::now();
  const std::scoped_lock lock(mutex_);
  if (habits_.size() == kMostHabits && !habits_.contains(shape)) {
    habits_.erase(std::ranges::min_element(habits_, {}, [](const auto& known) { return known.second.last_seen; }));
  }
  Habit& habit = habits_[std::move(shape)];
  if (habit.count++ == 0) habit = {sighting, text.substr(0, 2000), now, now, 1};
  habit.latest = sighting;
  habit.last_seen = now;
}

std::string Advisor::plan_json() {
  const std::scoped_lock lock(mutex_);
  return plan_json_;
}

std::vector<Advisor::Asked> Advisor::learned(const tables::Snapshot& snapshot) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(habits_, [&, now = Clock::now()](const auto& known) {
    const Habit& habit = known.second;
    return !snapshot.find(habit.latest->aggregation.table) ||
           now > habit.last_seen + std::max<Clock::duration>(kForgetAfter, 10 * clock_span(habit.period()));
  });
  std::vector<Asked> asked;
  for (const auto& [shape, habit] : habits_) {
    const Sighting& latest = *habit.latest;
    const planner::OperationCosts& costs = database_.costs;
    const double rows = latest.lowered.trails ? 0 : static_cast<double>(snapshot.table(latest.aggregation.table)->rows);
    // Its keys are the query's, a pane and about one of the filters'.
    const double keys = static_cast<double>(latest.aggregation.groups.size()) + 2;
    const double backfill = rows * (costs.table_row + planner::grouping_cost(keys, costs));
    const double spent = static_cast<double>(habit.count) * latest.raw_nanoseconds;
    if (habit.count < kLeastSightings || spent < std::max(kLeastSpentStatements * costs.table_statement, backfill))
      continue;
    asked.push_back({shape,
                     {.name = "seen-" + tables::fingerprint_of(shape).substr(0, 8),
                      .text = habit.text,
                      .demands = {latest.lowered.demand},
                      .every = habit.period(),
                      .accuracy = latest.target,
                      .is_sql = true},
                     {habit.latest}});
  }
  return asked;
}

std::vector<Advisor::Asked> Advisor::declared(tables::Connection& connection, Executor& executor) {
  std::vector<Asked> asked;
  for (const planner::WorkloadQuery& query : workload_.queries) {
    const Statement statement = statement_of(query);
    Asked& own = asked.emplace_back(std::to_string(asked.size()), query.to_query());
    own.query.accuracy = *statement.accuracy;
    const Result<Findings> found = attempt([&] { return executor.inspect(statement.text); });
    connection.cancellation().check();
    own.query.why_no_demands =
        found ? found->reason : found.error().message.substr(0, found.error().message.find('\n'));
    if (!found && warnings_.insert(own.key + own.query.why_no_demands).second) {
      spdlog::warn("line {} of the workload waits for its tables: {}", query.line, own.query.why_no_demands);
    }
    if (!found) continue;
    const Zone zone = zone_of(connection);
    for (const Aggregation& aggregation : found->aggregations) {
      own.sightings.push_back(std::make_shared<Sighting>(aggregation, own.query.accuracy,
                                                         lower(aggregation, own.query.accuracy, zone), zone.name));
      own.query.demands.push_back(own.sightings.back()->lowered.demand);
    }
  }
  return asked;
}

// Whenever a query comes or goes, or a table changes its columns or doubles.
bool Advisor::is_due(const tables::Snapshot& snapshot, const std::vector<Asked>& habits) {
  std::string inputs;
  for (const Asked& habit : habits) inputs += habit.query.name;
  for (const auto& [name, table] : snapshot.tables) {
    if (habits.empty() && workload_.queries.empty()) break;
    inputs += fmt::format(" {} {}", name, std::bit_width(table->rows));
    for (const Column& column : table->schema.columns) inputs += column.type;
  }
  if (inputs == planned_for_ && planned_at_ != Instant() && Clock::now() < planned_at_ + kReplanEvery) return false;
  planned_for_ = std::move(inputs);
  planned_at_ = Clock::now();
  return true;
}

void Advisor::advise(const tables::Job& job) {
  if (const std::scoped_lock lock(mutex_); next_workload_) {
    next_workload_->deployment = workload_.deployment;
    workload_ = *std::exchange(next_workload_, std::nullopt);
    running_.clear();
    planned_at_ = {};
  }
  tables::Store& store = database_.store();
  const tables::Catalog::Lease lease = store.catalog().lease();
  const tables::SnapshotPtr snapshot = database_.published_snapshot();
  const std::vector<Asked> habits = learned(*snapshot);
  if (!is_due(*snapshot, habits)) return;

  tables::Connection connection(store.engine(), job.cancellation);
  connection.find_table = [&](const std::string& name) { return store.files_of(snapshot->table(name)); };
  Executor executor(connection, Trust::Remote);
  std::vector<Asked> asked = declared(connection, executor);
  asked.append_range(habits);
  std::vector<planner::Query> queries;
  std::vector<SightingPtr> sightings;
  std::vector<const planner::QueryPlan*> running;
  for (const Asked& one : asked) {
    queries.push_back(one.query);
    sightings.append_range(one.sightings);
    const auto before = running_.find(one.key);
    running.push_back(before == running_.end() || before->second.demands.size() != one.query.demands.size()
                          ? nullptr
                          : &before->second);
  }
  const planner::Facts facts = measure_tables(store, connection, *snapshot, sightings, workload_.facts);
  for (planner::Query& query : queries) {
    for (planner::Demand& demand : query.demands) fit_to_table(demand, facts.source(demand.source));
  }
  const planner::Plan plan = value_or_fail(
      planner::plan(queries, facts, workload_.deployment,
                    {.time_limit = std::chrono::seconds(2), .explain = true, .best_effort = true, .running = running}));

  running_.clear();
  std::vector<planner::Choice> choices;
  for (const auto& [one, chosen] : std::views::zip(asked, plan.queries)) {
    running_[one.key] = chosen;
    for (std::size_t place = 0; place < one.sightings.size(); ++place) {
      choices.push_back(chosen.served ? chosen.demands[place].choice : planner::Choice());
    }
  }
  keep_views(views_for(sightings, choices, connection, executor), job);
  const std::scoped_lock lock(mutex_);
  plan_json_ = planner::report_json(queries, plan);
}

// The old views serve until the new ones are complete.
void Advisor::keep_views(const std::multimap<std::string, View>& wanted, const tables::Job& job) {
  tables::Store& store = database_.store();
  const tables::SnapshotPtr snapshot = store.catalog().snapshot();
  // A restart forgets the traffic, and should not throw away the views that were made for it.
  const bool knows_traffic = Clock::now() > started_ + kForgetAfter;
  for (const auto& [key, table] : snapshot->tables) {
    const auto [first, last] = wanted.equal_range(table->name);
    const auto own = std::ranges::subrange(first, last) | std::views::values;
    const auto is_kept = [&](const View& view) {
      return std::ranges::any_of(table->views, [&](const View& kept) {
        return kept.fingerprint == view.fingerprint &&
               (kept.reach == 0 || (view.reach != 0 && kept.reach >= view.reach));
      });
    };
    if (!std::ranges::all_of(own, is_kept)) {
      tables::change_views(store, table->name, [&](const tables::Snapshot&, std::vector<View>& views) {
        for (const View& view : own | std::views::filter(std::not_fn(is_kept))) {
          std::erase_if(views, [&](const View& kept) { return kept.name == view.name; });
          views.push_back(view);
          spdlog::info("building view {}: {}", view.name, view.definition);
        }
      });
      tables::backfill(store, table->name, job);
    }
    own_views_.insert_range(own | std::views::transform(&View::fingerprint));
    const auto is_unwanted = [&](const View& view) {
      return view.planned && (knows_traffic || own_views_.contains(view.fingerprint)) &&
             !std::ranges::contains(own, view.fingerprint, &View::fingerprint);
    };
    if (std::ranges::none_of(table->views, is_unwanted)) continue;
    tables::change_views(store, table->name,
                         [&](const tables::Snapshot&, std::vector<View>& views) { std::erase_if(views, is_unwanted); });
  }
}

}  // namespace precis::sql
