#include "sql/view_definition.h"

#include <fmt/format.h>

#include <algorithm>

#include "sql/measures.h"
#include "sql/time_grid.h"
#include "summary/sizing.h"
#include "tables/sql_text.h"
#include "tables/state.h"

namespace precis::sql {
namespace {

using tables::View;

// A view cannot know how many groups its queries will return. One that returns more is answered exactly.
constexpr double kGroupsSizedFor = 10'000;

void depend_on(View& view, const Scalar& scalar) {
  scalar.visit([&](const Scalar& part) {
    if (part.moves) decline("it depends on the current time; leave that condition to the queries");
    if (!part.zone.empty() && !view.zone.empty() && part.zone != view.zone) decline("it mixes time zones");
    if (!part.zone.empty()) view.zone = part.zone;
    const Column column{part.name, part.type};
    if (part.kind == Scalar::Kind::Column && !std::ranges::contains(view.inputs, column)) view.inputs.push_back(column);
  });
}

void add_key(View& view, const Scalar& scalar) {
  if (tables::is_nested(scalar.type))
    decline(fmt::format("{} is a {}, which cannot be a key", scalar.sql, scalar.type));
  depend_on(view, scalar);
  if (scalar.kind == Scalar::Kind::Constant || std::ranges::contains(view.keys, scalar.sql, &tables::Key::sql)) return;
  tables::Key& key = view.keys.emplace_back(scalar.sql, scalar.type);
  const std::optional<Grain> grain = grain_of(scalar);
  if (!grain || !grain->truncates) return;
  key.bucket = grain->bucket;
  const Bucket* const finest = view.time_key ? &*view.keys[*view.time_key].bucket : nullptr;
  if (!finest || (finest->column == key.bucket->column && refines(key.bucket->grid, finest->grid))) {
    view.time_key = view.keys.size() - 1;
  }
}

void add_states(View& view, const Measure& measure, const Recipe& recipe) {
  for (const Scalar& argument : measure.arguments) depend_on(view, argument);
  if (measure.filter) depend_on(view, *measure.filter);
  const auto place_of = [&](const tables::StateColumn& part) {
    return static_cast<std::size_t>(std::ranges::find(view.states, part.partial, &tables::StateColumn::partial) -
                                    view.states.begin());
  };
  for (const tables::StateColumn& part : recipe.parts) {
    if (place_of(part) == view.states.size()) view.states.push_back(part);
  }
  for (const tables::StateColumn& part : recipe.parts) {
    if (part.ranked_by) view.states[place_of(part)].ranked_by = place_of(recipe.parts[*part.ranked_by]);
  }
}

[[noreturn]] void refuse_measure(const Measure& measure) {
  const std::string& function = measure.function;
  if (!sketches_for(measure).empty()) {
    decline(
        fmt::format("{} has no exact state that merges; allow an error, as in /* precis: max_error=0.01 */", function));
  }
  if (function.starts_with("approx_") || function.contains("quantile")) {
    decline(
        fmt::format("{} of this type has no state that merges; the sketches are for count(DISTINCT x), and for "
                    "quantile_cont of an integer or a DOUBLE, with a comment such as /* precis: max_error=0.01 */",
                    function));
  }
  decline(fmt::format("{}{} has no state that merges", function, measure.distinct ? "(DISTINCT)" : ""));
}

}  // namespace

SketchChoice sketches_meeting(const summary::AccuracyTarget& target, const Aggregation& aggregation) {
  const double values = aggregation.estimates_in_query * (aggregation.groups.empty() ? 1 : kGroupsSizedFor);
  return [target, values](const Measure& measure) -> std::optional<tables::SketchShape> {
    if (target.is_exact()) return std::nullopt;
    std::optional<Error> obstacle;
    for (const summary::SketchFamily family : sketches_for(measure)) {
      const Result<summary::Shape> shape = family == summary::SketchFamily::CountSketch
                                               ? summary::size_for_norm(target, values)
                                               : summary::size_for(family, target, values);
      // The keys to return must be among the candidates, with room for those that come and go.
      const std::uint64_t room =
          std::min<std::uint64_t>(4 * measure.places, summary::shape_limits(family).second.width);
      if (shape)
        return tables::SketchShape{family, std::max(shape->width, static_cast<std::uint32_t>(room)), shape->rows};
      obstacle = obstacle.value_or(shape.error());
    }
    if (obstacle && !measure.distinct)
      decline(fmt::format("no sketch suits {}: {}", measure.function, obstacle->message));
    return std::nullopt;
  };
}

std::vector<View> define_views(const std::string& name, const Aggregation& aggregation, const SketchChoice& sketch_for,
                               tables::Connection& connection) {
  if (!aggregation.grouping_sets.empty())
    decline("it has grouping sets; group by all their keys, which serves them too");
  View view{.name = name, .states = {row_count()}};
  for (const Scalar& filter : aggregation.filters) {
    depend_on(view, filter);
    view.filters.push_back(filter.sql);
  }
  for (const Scalar& group : aggregation.groups) add_key(view, group);

  std::vector<const Measure*> counted;
  for (const Measure& measure : aggregation.measures) {
    const std::optional<tables::SketchShape> sketch = sketch_for(measure);
    if (const auto recipe =
            sketch ? sketch_recipe(measure, measure.filter, *sketch) : exact_recipe(measure, measure.filter)) {
      add_states(view, measure, *recipe);
    } else if (measure.distinct && finish_over_keys(measure)) {
      counted.push_back(&measure);
    } else {
      refuse_measure(measure);
    }
  }

  std::vector<View> views;
  if (counted.empty() || counted.size() < aggregation.measures.size()) views.push_back(view);
  for (const Measure* measure : counted) {
    add_key(view, measure->arguments[0]);
    if (measure->filter) add_key(view, *measure->filter);
  }
  if (!counted.empty() && (views.empty() || view.keys.size() > views[0].keys.size())) views.push_back(view);
  for (View& made : views) {
    tables::complete(made, connection);
    for (const tables::StateColumn& state : made.states) {
      if (tables::is_nested(state.type) && !tables::survives_parquet(state.type)) {
        decline(fmt::format("Parquet cannot hold a {}", state.type));
      }
    }
  }
  return views;
}

}  // namespace precis::sql
