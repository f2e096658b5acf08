#include "sql/planned_views.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>

#include "sql/measures.h"
#include "sql/time_grid.h"
#include "sql/view_definition.h"
#include "tables/sql_text.h"

namespace precis::sql {
namespace {

using tables::join;
using tables::quoted_name;

constexpr std::uint64_t kSampledRows = 500'000;

// All that the planner may ask to group by, under its label.
std::map<std::string, Scalar> possible_keys(const Sighting& sighting) {
  const Aggregation& aggregation = sighting.aggregation;
  std::map<std::string, Scalar> keys;
  for (const Scalar& group : aggregation.groups) keys.emplace(label_of(group), group);
  for (const Scalar& filter : aggregation.filters) {
    filter.visit([&](const Scalar& part) {
      if (part.kind == Scalar::Kind::Column) keys.emplace(part.name, part);
    });
  }
  for (const Measure& measure : aggregation.measures) {
    if (!measure.distinct && measure.function != Measure::kSquaredNorm) continue;
    for (const Scalar& argument : measure.arguments) keys.emplace(label_of(argument), argument);
  }
  return keys;
}

double seconds_spanned(const tables::Table& table, const std::string& column) {
  double least = summary::kInfinity;
  double greatest = -summary::kInfinity;
  for (const tables::SegmentPtr& segment : table.segments) {
    const auto extent = segment->extents.find(column);
    if (extent == segment->extents.end()) continue;
    least = std::min(least, extent->second.least);
    greatest = std::max(greatest, extent->second.greatest);
  }
  return greatest < least ? seconds(kDay) : std::max((greatest - least) / 1e6, 1.0);
}

double count_values(tables::Store& store, tables::Connection& connection, const tables::TablePtr& table,
                    const Scalar& key) {
  const auto rows = static_cast<double>(table->rows);
  if (const std::optional<Grain> grain = grain_of(key); grain && grain->truncates) {
    const Grid grid = grain->bucket.grid;
    const double width = static_cast<double>(grid.width) * (grid.in_months ? 30 * seconds(kDay) : 1e-6);
    return std::min(rows, (seconds_spanned(*table, grain->bucket.column.name) / width) + 1);
  }
  tables::Segments newest;
  for (std::uint64_t taken = 0; const tables::SegmentPtr& segment : table->segments | std::views::reverse) {
    newest.push_back(segment);
    if (taken += segment->rows; taken >= kSampledRows) break;
  }
  const std::vector<std::string> counts = connection.texts(fmt::format(
      "SELECT count(*), count(*) FILTER (n = 1), sum(n) FROM (SELECT count(*) AS n FROM (SELECT {} AS value "
      "FROM {} LIMIT {}) GROUP BY value)",
      key.sql, connection.scan(store.files_of(table, newest)), kSampledRows))[0];
  // Each value seen once stands for others that the sample missed, as in Charikar's estimator.
  const double once = std::stod(counts[1]);
  return std::stod(counts[0]) + (once * (std::sqrt(rows / std::stod(counts[2])) - 1));
}

// The sightings that one view serves.
struct Draft {
  const planner::Choice& choice;
  std::vector<std::pair<const Sighting*, const planner::Choice*>> readers{};
};

std::string definition_of(const tables::View& view, const std::string& table) {
  std::vector<std::string> selected;
  for (const tables::Key& key : view.keys) selected.push_back(key.sql);
  for (const tables::StateColumn& state : view.states) selected.push_back(state.partial);
  return fmt::format("SELECT {} FROM {}{}{}", join(selected), quoted_name(table), tables::where(view.filters),
                     tables::group_by_first(view.keys.size()));
}

Scalar pane_key(const Sighting& sighting, Millis pane, Executor& executor) {
  const Column& time = *sighting.lowered.time_column;
  return executor
      .inspect_view(fmt::format("SELECT time_bucket(to_milliseconds({}), {}), count(*) FROM {} GROUP BY 1",
                                time.type == "DATE" ? kDay : pane, quoted_name(time.name),
                                quoted_name(sighting.aggregation.table)))
      .groups.at(0);
}

// How long ago a segment may have ended and still be read, in microseconds. Zero for ever.
std::int64_t reach_of(const Draft& draft, const Zone& zone) {
  std::int64_t reach = 0;
  for (const auto& [sighting, choice] : draft.readers) {
    const planner::Demand& demand = sighting->lowered.demand;
    if (!sighting->lowered.trails) return 0;
    const std::int64_t clock_behind =
        -std::min(zone.steady_offset(sighting->aggregation.now).value_or(-tables::kMicrosPerDay), 0L);
    reach = std::max(reach, (2 * 1000 * (demand.window + demand.offset + choice->pane)) + clock_behind);
  }
  return reach;
}

std::vector<tables::View> views_of(const Draft& draft, const std::map<std::string, Scalar>& keys,
                                   tables::Connection& connection, Executor& executor) {
  const Sighting& first = *draft.readers[0].first;
  connection.set_zone(first.zone);
  Aggregation wanted{first.aggregation.table};
  for (const Scalar& filter : first.aggregation.filters) {
    if (std::ranges::contains(draft.choice.filter, condition_of(filter))) wanted.filters.push_back(filter);
  }
  if (draft.choice.pane != 0) wanted.groups.push_back(pane_key(first, draft.choice.pane, executor));
  for (const std::string& label : *draft.choice.keys) wanted.groups.push_back(keys.at(label));

  std::vector<std::optional<tables::SketchShape>> sketches;
  for (const auto& [sighting, choice] : draft.readers) {
    for (const auto& [measure, form] : std::views::zip(sighting->aggregation.measures, choice->forms)) {
      const std::optional<summary::Sized>& sketch = form.sketch;
      // Its keys are among the view's, whose counts then serve the aggregate below it.
      if (!sketch && measure.function == Measure::kSquaredNorm) continue;
      const bool by_key = sketch && sketch->family == summary::SketchFamily::CountMinHeap;
      wanted.measures.push_back(by_key ? as_heaviest_keys(sighting->aggregation)->measures[0] : measure);
      sketches.push_back(sketch.transform([](const summary::Sized& sized) {
        return tables::SketchShape{sized.family, sized.shape.width, sized.shape.rows};
      }));
    }
  }
  std::vector<tables::View> views = define_views(
      "", wanted,
      [&](const Measure& measure) { return sketches[static_cast<std::size_t>(&measure - wanted.measures.data())]; },
      connection);
  for (tables::View& view : views) {
    view.name = "planned_" + view.fingerprint.substr(0, 8);
    view.definition = definition_of(view, wanted.table);
    view.planned = true;
    view.reach = reach_of(draft, zone_of(connection));
  }
  return views;
}

}  // namespace

planner::Facts measure_tables(tables::Store& store, tables::Connection& connection, const tables::Snapshot& snapshot,
                              const std::vector<SightingPtr>& sightings, const planner::Facts& declared) {
  planner::Facts facts;
  std::set<std::pair<std::string, std::string>> counted;
  for (const SightingPtr& sighting : sightings) {
    const tables::TablePtr table = snapshot.table(sighting->aggregation.table);
    const auto [entry, is_new] = facts.sources.try_emplace(sighting->aggregation.table, declared.source(table->name));
    planner::Source& source = entry->second;
    if (table->rows == 0) continue;
    if (is_new) {
      source.columns.clear();
      for (const Column& column : table->schema.columns) source.columns.push_back({column.name, column.type});
      source.rows = static_cast<double>(table->rows);
    }
    if (const std::optional<Column>& time = sighting->lowered.time_column; is_new || time) {
      source.rows_per_second = *source.rows / seconds_spanned(*table, time ? time->name : source.time_column);
    }
    connection.set_zone(sighting->zone);
    for (const auto& [label, key] : possible_keys(*sighting)) {
      if (!counted.emplace(table->name, label).second) continue;
      // An expression that fails on some rows stays unknown.
      const Result<double> values = attempt([&] { return count_values(store, connection, table, key); });
      connection.cancellation().check();
      if (values) source.distinct[label] = std::max(source.distinct[label], *values);
    }
  }
  return facts;
}

std::multimap<std::string, tables::View> views_for(std::span<const SightingPtr> sightings,
                                                   std::span<const planner::Choice> choices,
                                                   tables::Connection& connection, Executor& executor) {
  std::map<std::string, std::map<std::string, Scalar>> keys;
  std::map<std::string, Draft> drafts;
  for (const auto& [sighting, choice] : std::views::zip(sightings, choices)) {
    const std::string& table = sighting->aggregation.table;
    keys[table].merge(possible_keys(*sighting));
    if (choice.forms.empty()) continue;
    std::vector<std::string> identity{table, sighting->zone, std::to_string(choice.pane), join(*choice.keys),
                                      sighting->lowered.time_column.value_or(Column()).name};
    for (const planner::Condition& condition : choice.filter) identity.push_back(condition.text);
    drafts.try_emplace(join(identity, "\n"), choice).first->second.readers.emplace_back(sighting.get(), &choice);
  }
  std::multimap<std::string, tables::View> views;
  for (const Draft& draft : drafts | std::views::values) {
    const std::string& table = draft.readers[0].first->aggregation.table;
    const auto made = attempt([&] { return views_of(draft, keys.at(table), connection, executor); });
    connection.cancellation().check();
    if (!made) spdlog::warn("a view that the plan has for {} cannot be made: {}", table, made.error().message);
    for (const tables::View& view : made.value_or(std::vector<tables::View>())) views.emplace(table, view);
  }
  return views;
}

}  // namespace precis::sql
