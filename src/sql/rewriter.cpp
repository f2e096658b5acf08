#include "sql/rewriter.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>

#include "sql/measures.h"
#include "sql/offload.h"
#include "sql/time_grid.h"
#include "tables/sql_text.h"
#include "tables/state.h"

namespace precis::sql {
namespace {

using tables::join;
using tables::kEver;

bool ranks_keys(const tables::View& view) {
  return std::ranges::any_of(view.states, [](const tables::StateColumn& state) {
    return state.sketch && state.sketch->family == summary::SketchFamily::CountMinHeap;
  });
}

std::string dimension_list(const std::vector<std::size_t>& indexes) {
  std::vector<std::string> names;
  for (const std::size_t index : indexes) names.push_back(fmt::format("d{}", index));
  return join(names);
}

std::string grouping_of(const Aggregation& aggregation) {
  if (aggregation.grouping_sets.empty()) return tables::group_by_first(aggregation.groups.size());
  std::vector<std::string> sets;
  for (const std::vector<std::size_t>& set : aggregation.grouping_sets) sets.push_back("(" + dimension_list(set) + ")");
  return " GROUP BY GROUPING SETS (" + join(sets) + ")";
}

// A result with more values than the sketches were sized for fails, and is then computed exactly.
std::string guard_of(const Aggregation& aggregation, const Route& route) {
  double most = summary::kInfinity;
  for (const Match::Estimate& estimate : route.match.estimates) most = std::min(most, estimate.most_groups);
  const double rows =
      static_cast<double>(route.reads_rows() ? route.coverage->table->rows : route.coverage->state_rows);
  if (aggregation.groups.empty() ||
      (rows + 1) * static_cast<double>(std::max(aggregation.grouping_sets.size(), 1UZ)) <= most) {
    return "";
  }
  return fmt::format(
      " QUALIFY CASE WHEN count(*) OVER () <= {0:.0f} THEN true ELSE error('the sketches of this view meet "
      "the accuracy target for at most {0:.0f} groups') END",
      std::floor(most));
}

}  // namespace

Result<std::string> Rewriter::serve(const Aggregation& aggregation) {
  if (rules_.mode == Mode::Raw) return std::unexpected(Error{ErrorCode::Unsupported, rules_.why_raw});
  const tables::TablePtr table = find_table_(aggregation.table);
  const Zone zone = zone_of(connection_);
  const double raw = raw_nanoseconds(aggregation, *table, zone, costs_);
  std::vector<std::string> reasons;
  const auto unless_declined = [&](const std::string& view, auto work) {
    auto outcome = attempt(work);
    if (!outcome) connection_.cancellation().check();
    if (!outcome) reasons.push_back(fmt::format("view {}: {}", view, outcome.error().message));
    return outcome;
  };

  const std::optional<Aggregation> heaviest = as_heaviest_keys(aggregation);
  const auto asked_of = [&](const tables::View& view) -> const Aggregation& {
    return heaviest && ranks_keys(view) ? *heaviest : aggregation;
  };
  std::vector<Route> routes;
  for (const tables::View& view : table->views) {
    auto route = unless_declined(view.name, [&] { return route_through(view, table, asked_of(view), zone, raw); });
    if (route) routes.push_back(*std::move(route));
  }
  std::ranges::stable_sort(routes, {}, &Route::nanoseconds);
  if (rules_.observed && (routes.empty() || routes[0].match.view->planned)) {
    sightings_.push_back(std::make_shared<Sighting>(aggregation, rules_.target, lower(aggregation, rules_.target, zone),
                                                    zone.name, raw));
  }
  if (rules_.offload && routes.empty()) {
    auto route = unless_declined(kPassingView, [&] { return route_without_view(aggregation, *table, zone, raw); });
    if (route) routes.push_back(*std::move(route));
  }
  for (const Route& route : routes) {
    const Aggregation& asked = asked_of(*route.match.view);
    const auto query = unless_declined(route.match.view->name, [&] {
      const Route taken = offloaded(route, asked, zone, raw);
      std::string merged = merged_query(asked, taken);
      record(taken, route);
      return merged;
    });
    if (!query) continue;
    return &asked == &aggregation ? *query : rows_of_heaviest_keys(aggregation, *query);
  }
  return std::unexpected(Error{ErrorCode::Unsupported, reasons.empty() ? "it has no view" : join(reasons, "; ")});
}

Route Rewriter::route_through(const tables::View& view, const tables::TablePtr& table, const Aggregation& aggregation,
                              const Zone& zone, double raw) {
  if (!table->fits(view)) decline("a column of it has changed its type");
  Match found = value_or_fail(match(aggregation, view, rules_.target, zone));
  tables::HotState& hot = store_.hot_state();
  Route route =
      route_for(aggregation, std::move(found), hot.coverage(table, view), hot.folded_share(*table, view), zone, costs_);
  if (rules_.offload) return route;
  const std::size_t uncovered = route.uncovered.size();
  if (uncovered > 0 && (rules_.mode == Mode::Strict || route.coverage->covered.empty())) {
    decline(fmt::format("{} of {} segments are not covered yet", uncovered, table->segments.size()));
  }
  if (rules_.mode == Mode::Strict && !route.edges.empty())
    decline("the time range cuts a bucket, whose raw rows are needed");
  // Prices that differ by less than a statement's own do not say which route is quicker.
  if (rules_.mode == Mode::Auto && route.nanoseconds > raw + costs_.table_statement) {
    decline("reading the raw rows is cheaper");
  }
  return route;
}

Route Rewriter::route_without_view(const Aggregation& aggregation, const tables::Table& table, const Zone& zone,
                                   double raw) {
  const tables::TablePtr viewed = with_passing_view(store_, table, aggregation, rules_.target, zone);
  return route_through(viewed->views.back(), viewed, aggregation, zone, raw);
}

Route Rewriter::offloaded(const Route& route, const Aggregation& aggregation, const Zone& zone, double raw) {
  if (!rules_.offload || !rules_.runs || route.uncovered.empty()) return route;
  const Result<tables::TablePtr> covered =
      cluster_failure_ ? std::unexpected(*cluster_failure_)
                       : attempt([&] { return with_state_for(store_, route, *rules_.offload); });
  if (!covered) throw Failure(*(cluster_failure_ = covered.error()));
  const auto place = static_cast<std::size_t>(route.match.view - route.coverage->table->views.data());
  return route_through((*covered)->views[place], *covered, aggregation, zone, raw);
}

std::string Rewriter::merged_query(const Aggregation& aggregation, const Route& route) {
  const Match& found = route.match;
  const tables::View& view = *found.view;
  std::vector<std::string> stored;
  for (const auto& [index, dimension] : std::views::enumerate(found.dimensions)) {
    stored.push_back(fmt::format("{} AS d{}", dimension.over_keys, index));
  }
  for (const std::size_t state : found.states) stored.push_back(tables::state_name(state));
  std::vector<std::string> conditions = found.key_filters;
  if (view.time_key) {
    conditions.append_range(within(tables::key_name(*view.time_key), view.keys[*view.time_key].type, found.whole_keys));
  }
  const tables::HotState::Source source = store_.hot_state().scan(connection_, route.coverage, view, found.whole_keys);
  reads_files_ |= !source.in_memory || route.reads_rows();
  std::vector<std::string> pieces{
      fmt::format("SELECT {} FROM {}{}", join(stored), source.sql, tables::where(conditions))};
  if (!route.uncovered.empty()) pieces.push_back(partial_query(route, route.uncovered, found.times));
  for (const Route::Edge& edge : route.edges) pieces.push_back(partial_query(route, edge.segments, edge.times));

  std::vector<std::string> selected;
  for (const auto& [index, group] : std::views::enumerate(aggregation.groups))
    selected.push_back(fmt::format("d{}", index));
  if (source.folded && pieces.size() == 1 && found.unmerged_results) {
    selected.append_range(*found.unmerged_results);
    return fmt::format("SELECT {} FROM ({})", join(selected), pieces[0]);
  }
  selected.append_range(found.results);
  for (const auto& arguments : aggregation.grouping_calls)
    selected.push_back("GROUPING(" + dimension_list(arguments) + ")");
  return fmt::format("SELECT {} FROM ({}){}{}", join(selected), join(pieces, " UNION ALL "), grouping_of(aggregation),
                     guard_of(aggregation, route));
}

// Grouped as the query is, which is never finer than the view and needs none of its time zone.
std::string Rewriter::partial_query(const Route& route, tables::Segments segments, Interval times) {
  const Match& found = route.match;
  std::vector<std::string> selected;
  for (const Match::Dimension& dimension : found.dimensions) selected.push_back(dimension.over_rows);
  for (const std::size_t state : found.states) selected.push_back(found.view->states[state].partial);
  std::vector<std::string> conditions;
  if (times != kEver) {
    const Column& time = found.view->keys[*found.view->time_key].bucket->column;
    conditions = within(tables::quoted_name(time.name), time.type, times);
  }
  conditions.append_range(found.row_filters);
  return fmt::format("SELECT {} FROM {}{}{}", join(selected),
                     connection_.scan(store_.files_of(route.coverage->table, std::move(segments))),
                     tables::where(conditions), tables::group_by_first(found.dimensions.size()));
}

void Rewriter::record(const Route& route, const Route& before_offload) {
  const tables::Coverage& coverage = *before_offload.coverage;
  const std::size_t offloaded = route.coverage->covered.size() - coverage.covered.size();
  const std::size_t uncovered = before_offload.uncovered.size();
  std::set<const tables::Segment*> cut;
  for (const Route::Edge& edge : route.edges) {
    for (const tables::SegmentPtr& segment : edge.segments) cut.insert(segment.get());
  }
  execution_.used_state = true;
  execution_.reused += coverage.covered.size();
  execution_.built += uncovered + cut.size();
  execution_.offloaded += offloaded;
  reads_files_ |= uncovered > 0;
  std::string line = fmt::format("table {}: view {} covers {} of {} segments", coverage.table->name,
                                 route.match.view->name, coverage.covered.size(), coverage.table->segments.size());
  if (rules_.offload && uncovered > 0)
    line += fmt::format("; the cluster reads {}", rules_.runs ? offloaded : uncovered);
  if (!cut.empty()) line += fmt::format("; raw rows of {} fill the edges of the time range", cut.size());
  for (const Match::Estimate& estimate : route.match.estimates) {
    const std::string promise = describe(estimate.guarantee);
    if (!line.contains(promise)) line += "; " + promise;
    if (!execution_.accuracy.contains(promise))
      execution_.accuracy = estimates() ? execution_.accuracy + "; " + promise : promise;
  }
  execution_.explanation.push_back(std::move(line));
}

void Rewriter::reads_rows(const std::string& table, const std::string& reason) {
  const std::string line =
      fmt::format("table {}: no view serves it: {}", table, rules_.mode == Mode::Raw ? rules_.why_raw : reason);
  reads_files_ = true;
  execution_.built += find_table_(table)->segments.size();
  if (execution_.reason.empty()) execution_.reason = line;
  execution_.explanation.push_back(line);
}

}  // namespace precis::sql
