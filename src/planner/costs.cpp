#include "planner/costs.h"

#include <algorithm>
#include <cmath>

namespace precis::planner {
namespace {

using summary::Family;
using summary::SketchFamily;

// A quantile of sorted runs is found by bisecting them all, again and again.
constexpr double kSearchesInRun = 6;

bool sorts(const Demand& demand) { return summary::exact_family(demand.measure().intent) == Family::SortedValues; }

double samples_under(const Demand& demand, Volume volume, double steps) {
  return volume.samples_in(real(demand.window) + (std::max(steps - 1, 0.0) * real(demand.step)));
}

}  // namespace

double raw_engine_cost(const Demand& demand, Volume volume, const OperationCosts& costs) {
  if (demand.kind == SourceKind::Results) return costs.upstream_step * volume.series * demand.steps();
  const double visit = sorts(demand) ? costs.upstream_sorted_sample : costs.upstream_window_sample;
  const double each_step = costs.upstream_step + (demand.is_instant ? 0 : visit * samples_under(demand, volume, 1));
  const double each_series = costs.upstream_series +
                             (costs.upstream_sample * samples_under(demand, volume, demand.steps())) +
                             (each_step * demand.steps());
  return costs.upstream_request + (volume.series * each_series);
}

Work read_work(Volume volume, Millis span, const OperationCosts& costs) {
  if (span <= 0) return {};
  const double samples = volume.samples_in(real(span));
  return {
      costs.request + (volume.series * (costs.read_series + (costs.read_sample * samples))),
      costs.upstream_request + (volume.series * (costs.upstream_read_series + (costs.upstream_read_sample * samples)))};
}

Work tail_read_work(Volume volume, Millis span, std::size_t stragglers, const OperationCosts& costs) {
  const double samples = volume.samples_in(real(span));
  return {costs.request + (volume.series * (costs.read_series + (costs.tail_sample * samples))),
          costs.upstream_request + (costs.upstream_straggler * static_cast<double>(stragglers)) +
              (volume.series * (costs.upstream_tail_series + (costs.upstream_tail_sample * samples)))};
}

double compute_cost(const Demand& demand, Volume volume, double steps, const OperationCosts& costs) {
  const double each_sample = sorts(demand) ? costs.sorted_sample : costs.sample;
  // For a single step, an instant selector reads little more than the newest sample.
  const double samples = samples_under(demand, volume, steps);
  const double each_series =
      (each_sample * (demand.is_instant && steps <= 1 ? std::min(samples, 20.0) : samples)) + (costs.step * steps);
  return volume.series * ((costs.series * std::min(steps, 1.0)) + each_series);
}

double compute_cost(const Demand& demand, Volume volume, double steps, const Paning& paning, double rows,
                    const OperationCosts& costs) {
  const double samples = volume.samples_in(real(paning.width));
  // The two edges together are one pane long, on average.
  const double edges = volume.series * ((2 * costs.series) + (add_cost(paning.form, costs) * samples));
  const double merges = window_merge_cost(paning, demand.window, samples * volume.series / rows, costs);
  return steps * (edges + (rows * (costs.step + merges)));
}

double window_merge_cost(const Paning& paning, Millis window, double samples_in_pane, const OperationCosts& costs) {
  const double fan_out = real(kPaneFanOut);
  double panes = real(window) / real(paning.width);
  double cost = 0;
  // Each level takes the panes at both ends that fill none of the next.
  for (int level = 1; level < paning.levels && panes > 2 * fan_out; ++level) {
    cost += (fan_out - 1) * merge_cost(paning.form, samples_in_pane, costs);
    panes = (panes - (fan_out - 1)) / fan_out;
    samples_in_pane *= fan_out;
  }
  return cost + (panes * merge_cost(paning.form, samples_in_pane, costs));
}

double add_cost(const Form& form, const OperationCosts& costs) {
  if (form.sketch && form.sketch->family != SketchFamily::Kll) return costs.bucketed_sample * form.sketch->shape.rows;
  return form.family == Family::SortedValues ? costs.sorted_sample : costs.sample;
}

double merge_cost(const Form& form, double values, const OperationCosts& costs) {
  if (!form.sketch) return form.family == Family::SortedValues ? kSearchesInRun * costs.sketch_merge : costs.merge;
  const SketchFamily family = form.sketch->family;
  const double bytes = state_bytes(form, values);
  // Until it is full, a sketch of keys holds them one by one.
  const bool holds_keys = family == SketchFamily::Kll || family == SketchFamily::Kmv ||
                          (family != SketchFamily::DDSketch && bytes < state_bytes(form, summary::kInfinity));
  return costs.sketch_merge + (bytes * (holds_keys ? costs.merged_key_byte : costs.merged_count_byte));
}

double state_bytes(const Form& form, double values) {
  return form.sketch ? sketch_bytes(*form.sketch, values) : summary::state_bytes(form.family, values);
}

}  // namespace precis::planner
