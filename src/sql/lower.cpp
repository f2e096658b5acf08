#include "sql/lower.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "planner/plan.h"
#include "sql/measures.h"
#include "sql/time_grid.h"
#include "tables/sql_text.h"

namespace precis::sql {
namespace {

namespace intent = summary::intent;

planner::Keys labels_of(const std::vector<Scalar>& scalars) {
  std::set<std::string> labels;
  for (const Scalar& scalar : scalars) {
    if (scalar.kind != Scalar::Kind::Constant) labels.insert(label_of(scalar));
  }
  return {labels.begin(), labels.end()};
}

planner::Measure measure_of(const Measure& measure, const summary::AccuracyTarget& target) {
  planner::Measure lowered{intent_of(measure)};
  if (measure.may_estimate) lowered.accuracy = target;
  std::vector<std::string> arguments;
  for (const Scalar& argument : measure.arguments) arguments.push_back(label_of(argument));
  if (measure.function == Measure::kSquaredNorm ||
      (measure.distinct && !exact_recipe(measure, {}) && finish_over_keys(measure))) {
    lowered.counted = labels_of(measure.arguments);
  } else {
    lowered.value = tables::join(arguments);
  }
  if (measure.filter) lowered.value += (lowered.value.empty() ? "rows where " : " where ") + label_of(*measure.filter);
  return lowered;
}

Millis whole_seconds(std::int64_t micros) { return (micros + 500'000) / 1'000'000 * kSecond; }

}  // namespace

std::string label_of(const Scalar& scalar) {
  if (scalar.kind == Scalar::Kind::Column) return scalar.name;
  if (scalar.kind == Scalar::Kind::Constant) {
    return scalar.sql.contains('\'') && !tables::is_number(scalar.type) ? tables::quoted_text(scalar.name)
                                                                        : scalar.name;
  }
  if (scalar.kind != Scalar::Kind::Function) return scalar.with(label_of);
  std::vector<std::string> operands;
  for (const Scalar& operand : scalar.operands) operands.push_back(label_of(operand));
  const bool infix = operands.size() == 2 && absl::ascii_ispunct(static_cast<unsigned char>(scalar.name[0]));
  return (infix ? "(" + tables::join(operands, " " + scalar.name + " ") : scalar.name + "(" + tables::join(operands)) +
         ")" + (scalar.zone.empty() || scalar.zone == "UTC" ? "" : " in " + scalar.zone);
}

planner::Condition condition_of(const Scalar& filter) {
  std::set<std::string> columns;
  filter.visit([&](const Scalar& part) {
    if (part.kind == Scalar::Kind::Column) columns.insert(part.name);
  });
  const std::string label = label_of(filter);
  const bool compares = filter.kind == Scalar::Kind::Comparison && filter.operands.size() == 2 && !filter.name.empty();
  return {compares ? label.substr(1, label.size() - 2) : label, columns.size() == 1 ? *columns.begin() : "",
          compares && filter.name == "=" && filter.operands[0].kind == Scalar::Kind::Column &&
              filter.operands[1].kind == Scalar::Kind::Constant};
}

Lowered lower(const Aggregation& aggregation, const summary::AccuracyTarget& target, const Zone& zone) {
  Lowered lowered{{.kind = planner::SourceKind::Table,
                   .source = aggregation.table,
                   .grouping = labels_of(aggregation.groups),
                   .estimates_in_query = aggregation.estimates_in_query}};
  planner::Demand& demand = lowered.demand;

  std::vector<std::optional<TimeBound>> bounds;
  for (const Scalar& filter : aggregation.filters) {
    const std::optional<TimeBound>& bound = bounds.emplace_back(time_bound_of(filter, zone));
    if (bound && bound->outer.from != tables::kEver.from && !lowered.time_column) lowered.time_column = bound->column;
  }
  Interval times = tables::kEver;
  for (std::size_t index = 0; index < bounds.size(); ++index) {
    if (bounds[index] && bounds[index]->column == lowered.time_column) {
      times = times.intersection(bounds[index]->outer);
    } else {
      demand.filter.push_back(condition_of(aggregation.filters[index]));
    }
  }
  std::ranges::sort(demand.filter);
  if (lowered.time_column) {
    const std::int64_t now =
        aggregation.now +
        (tables::is_zoned(lowered.time_column->type) ? 0 : zone.steady_offset(aggregation.now).value_or(0));
    const std::int64_t end = std::min(times.to, now);
    demand.window = std::max(whole_seconds(end - times.from), kSecond);
    demand.offset = whole_seconds(now - end);
    lowered.trails = demand.offset <= demand.window;
  }

  for (const Measure& measure : aggregation.measures) demand.measures.push_back(measure_of(measure, target));
  if (demand.measures.empty()) demand.measures.push_back({intent::Count{}});
  if (!target.is_exact() && as_heaviest_keys(aggregation)) {
    demand.measures = {
        {intent::HeaviestKeys{}, demand.measures[0].value, *std::exchange(demand.grouping, planner::Keys()), target}};
    demand.places = static_cast<double>(*aggregation.top);
  }
  return lowered;
}

Statement statement_of(const planner::WorkloadQuery& declared) {
  Result<std::vector<Statement>> statements = attempt([&] { return split_statements(declared.text); });
  if (!statements) declared.refuse(statements.error().message);
  if (statements->size() != 1) declared.refuse("it must be one statement");
  const planner::Pin& pin = declared.pin;
  if (pin.materialization == planner::Materialization::Kept ||
      (pin.materialization == planner::Materialization::Query && pin.names_summary())) {
    declared.refuse("a summary of a table is a view, whose materialization is ingestion");
  }
  Statement& statement = statements->front();
  statement.accuracy = statement.accuracy.value_or(declared.accuracy);
  return std::move(statement);
}

FrontEnd::FrontEnd(const planner::Facts& facts)
    : facts_(facts), engine_({}), connection_(engine_), executor_(connection_, Trust::Local) {
  connection_.set_zone("UTC");
  connection_.find_table = [&facts](const std::string& name) {
    tables::FileScan scan;
    for (const planner::Column& column : facts.source(name).columns) scan.columns.push_back({column.name, column.type});
    return scan;
  };
  for (const auto& [name, source] : facts.sources) {
    if (source.columns.empty()) continue;
    const Result<void> published = attempt([&] { connection_.publish(name); });
    if (!published) fail(ErrorCode::InvalidArgument, fmt::format("source '{}': {}", name, published.error().message));
  }
}

planner::Query FrontEnd::lower(const planner::WorkloadQuery& declared) {
  const Statement statement = statement_of(declared);
  planner::Query query = declared.to_query();
  query.accuracy = *statement.accuracy;
  const Result<Findings> found = attempt([&] { return executor_.inspect(statement.text); });
  if (!found) declared.refuse(absl::StrReplaceAll(found.error().message, {{"\n", " "}}));
  for (const Aggregation& aggregation : found->aggregations) {
    query.demands.push_back(sql::lower(aggregation, query.accuracy, zone_of(connection_)).demand);
  }
  if (query.demands.empty()) query.why_no_demands = found->reason.empty() ? "it reads no table" : found->reason;
  if (const Result<void> fits = planner::check_pin(query, facts_); !fits) declared.refuse(fits.error().message);
  return query;
}

}  // namespace precis::sql
