#include "planner/costs.h"

#include <algorithm>
#include <cmath>

namespace precis::planner {
namespace {

using summary::Family;

// Rounded from timings of Prometheus 3.5 and of precis on the data of `make bench`. Only their ratios matter.
constexpr double kUpstreamRequest = 150'000;
constexpr double kUpstreamSeries = 3'000;
constexpr double kUpstreamSample = 35;
constexpr double kUpstreamStep = 100;
constexpr double kUpstreamWindowSample = 2;
constexpr double kUpstreamSortedSample = 80;

constexpr double kReadSeries = 10'000;
constexpr double kReadSample = 8;
constexpr double kTailSeries = 4'500;
constexpr double kTailSample = 60;
constexpr double kStraggler = 40'000;

constexpr double kSeries = 300;
constexpr double kSample = 5;
constexpr double kSortedSample = 15;
constexpr double kStep = 15;
constexpr double kMerge = 5;
constexpr double kSortedRun = 300;
constexpr double kBucketedSample = 7;
constexpr double kMergedKeyByte = 0.5;
constexpr double kMergedCountByte = 0.05;

constexpr double kRawSampleBytes = 3;
constexpr double kKeptPointBytes = 55;
constexpr double kValuesOfAKey = 10;
constexpr double kHeldByte = 0.05;

double real(Millis span) { return static_cast<double>(span); }
double sample_cost(std::optional<Family> family) { return family == Family::SortedValues ? kSortedSample : kSample; }

double sample_cost(const Paning& paning) {
  return paning.sketch && paning.sketch->family == summary::SketchFamily::DDSketch ? kBucketedSample
                                                                                   : sample_cost(paning.family);
}

double bytes_of_state(Volume volume, const Paning& paning) {
  const double samples = volume.samples_in(real(paning.width));
  return paning.sketch ? sketch_bytes(*paning.sketch, samples) : summary::state_bytes(paning.family, samples);
}

double merge_cost(Volume volume, const Paning& paning) {
  if (!paning.sketch) return kMerge;
  const bool sorts = paning.sketch->family == summary::SketchFamily::Kll;
  return kSortedRun + (bytes_of_state(volume, paning) * (sorts ? kMergedKeyByte : kMergedCountByte));
}

double samples_under(const Demand& demand, double steps) {
  return demand.volume.samples_in(real(demand.window) + (std::max(steps - 1, 0.0) * real(demand.step)));
}

double levels(const Demand& demand, Paning paning) {
  return 1 + std::max(0.0, std::log(real(demand.window) / real(paning.width)) / std::log(real(kPaneFanOut)));
}

}  // namespace

double raw_engine_cost(const Demand& demand) {
  if (!demand.reads_source()) return kUpstreamStep * demand.volume.series * demand.steps();
  const auto family = summary::exact_family(demand.intent);
  const double visit = family == Family::SortedValues ? kUpstreamSortedSample : kUpstreamWindowSample;
  const double each_step = kUpstreamStep + (visit * demand.volume.samples_in(real(demand.window)));
  const double each_series =
      kUpstreamSeries + (kUpstreamSample * samples_under(demand, demand.steps())) + (each_step * demand.steps());
  return kUpstreamRequest + (demand.volume.series * each_series);
}

double read_cost(Volume volume, Millis span) {
  if (span <= 0) return 0;
  return kUpstreamRequest + (volume.series * (kReadSeries + (kReadSample * volume.samples_in(real(span)))));
}

double tail_read_cost(Volume volume, Millis span, std::size_t stragglers) {
  return kUpstreamRequest + (volume.series * (kTailSeries + (kTailSample * volume.samples_in(real(span))))) +
         (kStraggler * static_cast<double>(stragglers));
}

double compute_cost(const Demand& demand, double steps, std::optional<Paning> paning) {
  const auto family = summary::exact_family(demand.intent);
  if (!paning) {
    const double each_series = (sample_cost(family) * samples_under(demand, steps)) + (kStep * steps);
    return demand.volume.series * ((kSeries * std::min(steps, 1.0)) + each_series);
  }
  const double edges = sample_cost(*paning) * demand.volume.samples_in(real(paning->width));
  const bool in_runs = family == Family::SortedValues && !paning->sketch;
  const double merges = in_runs ? kSortedRun * real(demand.window) / real(paning->width)
                                : merge_cost(demand.volume, *paning) * real(kPaneFanOut - 1) * levels(demand, *paning);
  return demand.volume.series * steps * ((2 * kSeries) + kStep + edges + merges);
}

double aggregate_cost(const Demand& demand, double steps, bool sketched) {
  return demand.volume.series * steps * (kStep + (sketched ? kSortedSample : 0));
}

double pane_build_cost(Volume volume, Paning paning, Millis span) {
  return volume.series * sample_cost(paning) * volume.samples_in(real(span));
}

double pane_bytes(const Demand& demand, Paning paning) {
  const double panes = real(demand.window) / real(paning.width) * real(kPaneFanOut) / real(kPaneFanOut - 1);
  return demand.volume.series * panes * bytes_of_state(demand.volume, paning);
}

double kept_step_bytes(const Demand& demand) {
  if (demand.step == 0) return 0;
  const double groups = demand.grouping ? std::pow(kValuesOfAKey, demand.grouping->size()) : demand.volume.series;
  return std::min(groups, demand.volume.series) * demand.steps() * kKeptPointBytes;
}

double raw_bytes(Volume volume, Millis span) { return volume.series * volume.samples_in(real(span)) * kRawSampleBytes; }

double holding_cost(double bytes) { return bytes * kHeldByte; }

}  // namespace precis::planner
