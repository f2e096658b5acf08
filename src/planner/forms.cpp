#include "planner/forms.h"

#include <algorithm>
#include <cmath>

namespace precis::planner {
namespace {

using summary::SketchFamily;

// Rounded well up, so that twice the series or steps neither break the bound nor change the shape.
double next_magnitude(double count) { return std::pow(10, std::ceil(std::log10(count))); }

bool is_norm(const Measure& measure) { return std::holds_alternative<summary::intent::FrequencyNorm>(measure.intent); }

}  // namespace

Result<summary::Sized> Sizer::size(SketchFamily family, const Demand& demand, const Measure& measure, double rows) {
  const summary::AccuracyTarget& target = measure.accuracy;
  const Source& source = facts_.source(demand.source);
  const bool is_table = demand.kind == SourceKind::Table;
  const bool counts_min = family == SketchFamily::CountMin || family == SketchFamily::CountMinHeap;
  if (is_table && counts_min && !measure.value.empty() && !source.non_negative) {
    return std::unexpected(Error{ErrorCode::Unsupported, "the source is not declared non_negative"});
  }

  // Every read-out may have to hold at once: for the whole result, or for one value that an aggregate makes of many.
  const bool whole = target.scope() == summary::AccuracyScope::WholeResult;
  double groups = summary::kInfinity;
  if (whole || demand.feeds_aggregate) {
    const std::optional<double> declared = source.groups(demand.grouping.value_or(Keys()));
    groups = is_table ? declared.value_or(std::max(rows, 1.0)) : next_magnitude(std::max(2 * rows, 10'000.0));
  }
  const double values = (std::isinf(groups) ? 1 : groups) *
                        (whole && demand.step != 0 ? next_magnitude(2 * demand.steps()) : 1) *
                        demand.estimates_in_query;

  const auto [answer, is_new] = answers_.try_emplace(
      {family, is_norm(measure), target.error_bound(), target.allowed_failure() / values, target.metric()});
  if (is_new) {
    const auto all_at_once = target.accuracy_scope(summary::AccuracyScope::WholeResult);
    answer->second = is_norm(measure) ? size_for_norm(all_at_once, values) : size_for(family, all_at_once, values);
  }
  return answer->second.transform([&](summary::Shape shape) {
    // The keys to return must all be among the candidates, with room for those that come and go.
    if (family == SketchFamily::CountMinHeap) {
      shape.width = std::max(shape.width, static_cast<std::uint32_t>(std::min<double>(
                                              4 * demand.places, summary::shape_limits(family).second.width)));
    }
    return summary::Sized{family, shape, groups};
  });
}

bool pin_fits(const Pin& pin, const Demand& demand, const Measure& measure) {
  if (pin.sketch) {
    const bool has_panes = demand.kind == SourceKind::Results ? !pin.pane : pin.pane.value_or(0) <= demand.window;
    return has_panes && std::ranges::contains(summary::bind(measure.intent).sketches, *pin.sketch);
  }
  const std::optional<summary::Family> family = exact_family(demand, measure);
  return pin.names_summary() && family && pin.family.value_or(*family) == *family && !demand.is_instant &&
         pin.pane.value_or(0) <= demand.window;
}

std::optional<summary::Family> exact_family(const Demand& demand, const Measure& measure) {
  const std::optional<summary::Family> family = summary::exact_family(measure.intent);
  if (demand.kind == SourceKind::Metric) return family;
  if (demand.kind == SourceKind::Results || family == summary::Family::SortedValues) return std::nullopt;
  return measure.counted.empty() ? family : summary::Family::Sum;
}

summary::AccuracyMetric metric_of(SketchFamily family, const Measure& measure) {
  return is_norm(measure) ? summary::AccuracyMetric::Relative : summary::metric_of(family);
}

}  // namespace precis::planner
