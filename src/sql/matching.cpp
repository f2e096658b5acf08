#include "sql/matching.h"

#include <fmt/format.h>

#include <algorithm>

#include "sql/measures.h"
#include "sql/time_grid.h"
#include "summary/sizing.h"
#include "tables/sql_text.h"
#include "tables/state.h"

namespace precis::sql {
namespace {

using Kind = Scalar::Kind;
using tables::kEver;

// A group holds both 0 and -0, or both 1 day and 24 hours, which most functions tell apart.
bool groups_unlike_values(const std::string& type) { return tables::is_float(type) || type == "INTERVAL"; }

// Whether the function has one value in each bucket, which is its value at the bucket's key.
bool is_constant_within(const Bucket& bucket, const Grain& grain) {
  // Where the clocks change, the start of a local hour can lie in the next hour.
  const bool reliable = bucket.zone.empty() || refines({tables::kMicrosPerDay}, grain.bucket.grid);
  return reliable && bucket.column == grain.bucket.column && bucket.zone == grain.bucket.zone &&
         refines(bucket.grid, grain.bucket.grid);
}

class Matcher {
 public:
  Matcher(const Aggregation& aggregation, const tables::View& view, const summary::AccuracyTarget& target,
          const Zone& zone)
      : aggregation_(aggregation), view_(view), target_(target), zone_(zone), match_{&view} {}

  Match run() && {
    match_filters();
    for (const Scalar& group : aggregation_.groups)
      match_.dimensions.push_back({required(group, "grouping by"), group.sql});
    for (const Measure& measure : aggregation_.measures)
      match_.results.push_back(tables::cast(result_of(measure), measure.type));
    match_.unmerged_results = unmerged_results();
    return std::move(match_);
  }

 private:
  std::optional<std::string> over_keys(const Scalar& scalar, bool only_compared = true) const {
    if (scalar.kind == Kind::Constant) return scalar.sql;
    const auto key = std::ranges::find(view_.keys, scalar.sql, &tables::Key::sql);
    if (key != view_.keys.end() && (only_compared || !groups_unlike_values(key->type))) {
      return tables::key_name(static_cast<std::size_t>(key - view_.keys.begin()));
    }
    if (scalar.kind == Kind::Column) return std::nullopt;
    if (const std::optional<Grain> grain = grain_of(scalar)) {
      for (std::size_t index = 0; index < view_.keys.size(); ++index) {
        const tables::Key& candidate = view_.keys[index];
        if (candidate.bucket && is_constant_within(*candidate.bucket, *grain)) return at_start_of(scalar, index);
      }
    }
    bool complete = true;
    std::string text = scalar.with([&](const Scalar& operand) {
      const std::optional<std::string> own = over_keys(operand, scalar.kind == Kind::Comparison);
      complete &= own.has_value();
      return own.value_or("");
    });
    return complete ? std::optional(std::move(text)) : std::nullopt;
  }

  std::string at_start_of(const Scalar& scalar, std::size_t key_index) const {
    if (scalar.kind != Kind::Column)
      return scalar.with([&](const Scalar& operand) { return at_start_of(operand, key_index); });
    const tables::Key& key = view_.keys[key_index];
    const std::string name = tables::key_name(key_index);
    if (key.type == scalar.type || !tables::is_zoned(scalar.type)) return tables::cast(name, scalar.type);
    return fmt::format("timezone({}, CAST({} AS TIMESTAMP))",
                       tables::quoted_text(key.bucket->zone.empty() ? "UTC" : key.bucket->zone), name);
  }

  std::string required(const Scalar& scalar, std::string_view use) const {
    if (std::optional<std::string> text = over_keys(scalar)) return *std::move(text);
    bool zoned = false;
    scalar.visit([&](const Scalar& part) { zoned |= !part.zone.empty(); });
    if (zoned && !view_.zone.empty() && view_.zone != zone_.name) {
      decline(fmt::format("it was made in the time zone {}, and the query runs in {}", view_.zone, zone_.name));
    }
    decline(fmt::format("its keys do not allow {} {}", use, scalar.sql));
  }

  void match_filters() {
    for (const std::string& own : view_.filters) {
      if (!std::ranges::contains(aggregation_.filters, own, &Scalar::sql))
        decline("it holds only the rows with " + own);
    }
    const tables::Key* const time_key = view_.time_key ? &view_.keys[*view_.time_key] : nullptr;
    Interval inner = kEver;
    for (const Scalar& filter : aggregation_.filters) {
      const bool applied = std::ranges::contains(view_.filters, filter.sql);
      const std::optional<TimeBound> bound = time_key && !applied ? time_bound_of(filter, zone_) : std::nullopt;
      if (bound && bound->column == time_key->bucket->column && !over_keys(filter)) {
        inner = inner.intersection(bound->inner);
        match_.times = match_.times.intersection(bound->outer);
        if (bound->inner == bound->outer) continue;
      } else if (!applied) {
        match_.key_filters.push_back(required(filter, "the filter"));
      }
      match_.row_filters.push_back(filter.sql);
    }
    if (inner != kEver) find_whole_buckets(*time_key, inner);
  }

  void find_whole_buckets(const tables::Key& key, Interval inner) {
    const Bucket& bucket = *key.bucket;
    if (!bucket.zone.empty() && bucket.zone != zone_.name) {
      decline(
          fmt::format("its buckets are those of the time zone {}, and the query runs in {}", bucket.zone, zone_.name));
    }
    const auto offset_at = [&](std::int64_t instant) {
      const std::optional<std::int64_t> offset = bucket.zone.empty() ? 0 : zone_.steady_offset(instant);
      if (!offset) decline("the time range ends where the clocks change");
      return *offset;
    };
    // As the column has it, and as the key has it: a DATE is on the wall clock.
    const auto boundary = [&](std::int64_t time, auto round) {
      const std::int64_t near = offset_at(time);
      const std::int64_t wall = round(bucket.grid, time + near);
      const std::int64_t own = wall - offset_at(wall - near);
      return std::pair{own, key.type == "DATE" ? wall : own};
    };
    if (inner.from != kEver.from) std::tie(match_.whole.from, match_.whole_keys.from) = boundary(inner.from, ceil_on);
    if (inner.to != kEver.to) {
      const auto [end, end_key] = boundary(inner.to + 1, floor_on);
      match_.whole.to = end - 1;
      match_.whole_keys.to = end_key - 1;
    }
    if (match_.whole.empty()) decline("the time range holds none of its buckets whole");
  }

  std::string dimension(const Scalar& scalar, std::string over_keys) {
    auto found = std::ranges::find(match_.dimensions, scalar.sql, &Match::Dimension::over_rows);
    if (found == match_.dimensions.end()) found = match_.dimensions.insert(found, {std::move(over_keys), scalar.sql});
    return fmt::format("d{}", found - match_.dimensions.begin());
  }

  std::optional<std::size_t> place_of(const tables::StateColumn& part) const {
    const auto found = std::ranges::find(view_.states, part.partial, &tables::StateColumn::partial);
    return found == view_.states.end() ? std::nullopt : std::optional<std::size_t>(found - view_.states.begin());
  }

  bool holds(const std::optional<Recipe>& recipe) const {
    return recipe && std::ranges::all_of(recipe->parts, [&](const auto& part) { return place_of(part).has_value(); });
  }

  std::string use(const tables::StateColumn& part) {
    const std::size_t place = *place_of(part);
    if (!std::ranges::contains(match_.states, place)) match_.states.push_back(place);
    return tables::state_name(place);
  }

  // The measure's filter, if it is not in the state already, selects among the view's groups.
  std::string finish(const std::string& pattern, const std::string& first, const std::string& second,
                     const std::optional<Scalar>& key_filter) {
    const std::string filter =
        key_filter ? " FILTER (WHERE " + dimension(*key_filter, *over_keys(*key_filter)) + ")" : "";
    return fmt::format(fmt::runtime(pattern), first, second, fmt::arg("f", filter), fmt::arg("n", second));
  }

  std::string finish(const Recipe& recipe, const std::optional<Scalar>& key_filter) {
    return finish(recipe.finish, use(recipe.parts.front()), use(recipe.parts.back()), key_filter);
  }

  std::string result_of(const Measure& measure) {
    const bool filter_on_keys = !measure.filter || over_keys(*measure.filter);
    if (const auto recipe = exact_recipe(measure, measure.filter); holds(recipe)) return finish(*recipe, {});
    if (const auto recipe = exact_recipe(measure, {}); filter_on_keys && holds(recipe))
      return finish(*recipe, measure.filter);
    if (const std::optional<std::string> pattern = finish_over_keys(measure); pattern && filter_on_keys) {
      if (const std::optional<std::string> value = over_keys(measure.arguments[0])) {
        return finish(*pattern, dimension(measure.arguments[0], *value), use(row_count()), measure.filter);
      }
    }
    std::vector<std::string> arguments;
    for (const Scalar& argument : measure.arguments) arguments.push_back(argument.sql);
    std::string reason = fmt::format("it holds no {}({}{}){}", measure.function, measure.distinct ? "DISTINCT " : "",
                                     tables::join(arguments), measure.filter ? " with that FILTER" : "");
    for (const tables::StateColumn& state : view_.states) {
      if (!state.sketch) continue;
      for (const bool filter_in_state : {true, false}) {
        const auto recipe = sketch_recipe(measure, filter_in_state ? measure.filter : std::nullopt, *state.sketch);
        if (!holds(recipe) || (!filter_in_state && !filter_on_keys)) continue;
        const Result<Match::Estimate> estimate = attempt([&] { return estimate_by(*state.sketch, measure); });
        if (!estimate) {
          reason = estimate.error().message;
          continue;
        }
        match_.estimates.push_back(*estimate);
        return finish(*recipe, filter_in_state ? std::nullopt : measure.filter);
      }
    }
    decline(reason);
  }

  std::optional<std::vector<std::string>> unmerged_results() {
    const auto is_grouped_by = [&](const tables::Key& key) {
      return std::ranges::contains(aggregation_.groups, key.sql, &Scalar::sql);
    };
    if (view_.keys.empty() || !std::ranges::all_of(view_.keys, is_grouped_by) || !aggregation_.grouping_sets.empty() ||
        !aggregation_.grouping_calls.empty()) {
      return std::nullopt;
    }
    std::vector<std::string> results;
    for (const Measure& measure : aggregation_.measures) {
      std::optional<Recipe> recipe = exact_recipe(measure, measure.filter);
      if (!holds(recipe) || recipe->finish_one.empty()) return std::nullopt;
      recipe->finish = recipe->finish_one;
      results.push_back(tables::cast(finish(*recipe, {}), measure.type));
    }
    return results;
  }

  Match::Estimate estimate_by(tables::SketchShape sketch, const Measure& measure) const {
    const bool is_norm = measure.function == Measure::kSquaredNorm;
    const summary::AccuracyMetric metric =
        is_norm ? summary::AccuracyMetric::Relative : summary::metric_of(sketch.family);
    const std::string_view family = summary::name_of(sketch.family);
    if (target_.is_exact())
      decline(fmt::format("it holds a {} sketch, and the query states no accuracy target", family));
    if (!measure.may_estimate)
      decline(fmt::format("the query computes with or ranks by {}, which must then be exact", measure.function));
    if (!target_.accepts(metric) && !(is_norm && target_.accepts(summary::AccuracyMetric::L2Share)))
      decline(fmt::format("its {} sketch has a bound in another metric", family));
    const summary::Shape shape{sketch.width, sketch.rows};
    if (is_norm) {
      const Result<summary::Shape> least = summary::size_for_norm(target_, aggregation_.estimates_in_query);
      if (least && least->width <= shape.width && least->rows <= shape.rows)
        return {{target_.error_bound(), target_.allowed_failure(), metric}, 1};
    }
    const double failure = is_norm ? 1 : summary::failure_probability(sketch.family, shape, target_.error_bound());
    const bool whole = target_.scope() == summary::AccuracyScope::WholeResult;
    const double values = target_.allowed_failure() / failure / (whole ? aggregation_.estimates_in_query : 1);
    if (values < 1) decline(fmt::format("its {} sketch is too small for the accuracy target", family));
    return {{target_.error_bound(), target_.allowed_failure(), metric}, whole ? values : summary::kInfinity};
  }

  const Aggregation& aggregation_;
  const tables::View& view_;
  const summary::AccuracyTarget& target_;
  const Zone& zone_;
  Match match_;
};

}  // namespace

Result<Match> match(const Aggregation& aggregation, const tables::View& view, const summary::AccuracyTarget& target,
                    const Zone& zone) {
  return attempt([&] { return Matcher(aggregation, view, target, zone).run(); });
}

}  // namespace precis::sql
