#include "sql/offload.h"

#include "sql/view_definition.h"
#include "tables/partial.h"

namespace precis::sql {
namespace {

// For a view that ends with its query, the current time is a constant like any other.
void stop_the_clock(Scalar& scalar) {
  scalar.moves = false;
  for (Scalar& operand : scalar.operands) stop_the_clock(operand);
}

}  // namespace

tables::TablePtr with_passing_view(tables::Store& store, const tables::Table& table, Aggregation aggregation,
                                   const summary::AccuracyTarget& target, const Zone& zone) {
  aggregation.grouping_sets.clear();
  for (Scalar& filter : aggregation.filters) stop_the_clock(filter);
  for (Scalar& group : aggregation.groups) stop_the_clock(group);
  for (Measure& measure : aggregation.measures) {
    for (Scalar& argument : measure.arguments) stop_the_clock(argument);
    if (measure.filter) stop_the_clock(*measure.filter);
  }
  const auto sketch_for = [sized = sketches_meeting(target, aggregation)](const Measure& measure) {
    return measure.may_estimate ? sized(measure) : std::nullopt;
  };
  // The query's own is busy planning it.
  tables::Connection connection(store.engine());
  connection.set_zone(zone.name);
  auto viewed = std::make_shared<tables::Table>(table);
  // Of two, the second holds all that the first does.
  viewed->views.push_back(define_views(kPassingView, aggregation, sketch_for, connection).back());
  return viewed;
}

tables::TablePtr with_state_for(tables::Store& store, const Route& route, const tables::Job& job) {
  const tables::TablePtr& table = route.coverage->table;
  std::vector<tables::Partial> partials;
  for (const tables::SegmentPtr& segment : route.uncovered) partials.emplace_back(route.match.view, segment);
  // A segment on which the view fails is read here, which gives the query's own result or error.
  const tables::Backfill done = tables::build_partials(store, table, partials, job);
  auto covered = std::make_shared<tables::Table>(*table);
  tables::change_states(*covered, done.built);
  return covered;
}

}  // namespace precis::sql
