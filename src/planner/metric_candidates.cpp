// The ways to serve a window of a metric, and an aggregate of such results.

#include <algorithm>
#include <cmath>

#include "planner/candidates.h"
#include "planner/costs.h"

namespace precis::planner {
namespace {

using Kind = Build::Kind;
using When = Materialization;

// Raw samples stay in memory for as long as the upstream may still change them, and a little longer.
constexpr Millis kOpenSpan = 80 * kMinute;
// The far edge of a long window is read again, this much at a time.
constexpr Millis kEdgeSpan = kHour;
constexpr double kSeriesBytes = 800;
constexpr double kFeedBytes = 16'000;
constexpr double kKeptPointBytes = 55;
// A point that has been printed before is only copied.
constexpr double kCopiedShare = 0.05;

class MetricWays {
 public:
  explicit MetricWays(const Site& site)
      : site_(site),
        demand_(site.demand),
        costs_(site.deployment.costs),
        source_(site.facts.source(demand_.source)),
        own_(site.facts.volume(*site.scans.front())),
        result_(demand_.result.empty() ? nullptr : site.memo.intern(demand_.result)),
        results_(demand_.grouping ? std::min(own_.series, source_.likely_groups(*demand_.grouping)) : own_.series),
        returned_(demand_.places > 0 ? std::min(demand_.places, results_) : results_),
        raw_data_(site.raw_data(source_.volume.series * source_.volume.samples_in(1) * source_.volume.sample_bytes,
                                real(reach() + std::max<Millis>(demand_.offset, 0)))) {}

  Candidate raw() const {
    const Work work{costs_.request, raw_engine_cost(demand_, own_, costs_) + printing()};
    return {{}, work.every(site_.every()), work.total(), {raw_data_}};
  }

  std::vector<Candidate> all() {
    const std::vector<Millis> widths = site_.forms.empty() ? std::vector<Millis>() : site_.pane_widths();
    for (const Scan* scan : site_.scans) {
      scanned_ = site_.facts.volume(*scan);
      std::vector<const Keys*> groupings{nullptr};
      if (demand_.merges_across_series) {
        for (const Keys& keys : site_.key_sets(*scan)) groupings.push_back(site_.memo.intern(keys));
      }
      for (const When when : site_.materializations) {
        if (!site_.pinned && site_.deployment.raw_data_retained) add_read({when, scan});
        for (const Forms* forms : site_.forms) {
          for (const Keys* keys : groupings) {
            for (const Millis width : widths) add_panes({when, scan, forms, keys, width}, width == widest(widths));
          }
        }
      }
    }
    return std::move(found_);
  }

 private:
  Millis reach() const { return demand_.window + demand_.range; }
  double printing() const { return returned_ * demand_.steps() * costs_.printed_point; }
  bool keeps_steps(const Method& method) const { return demand_.step != 0 && method.materialization != When::Query; }

  // Panes stand in for little of a window that holds fewer than a few of them.
  bool suits(Millis width) const {
    return site_.pinned || (width * kPaneFanOut <= demand_.window && width >= own_.interval);
  }
  Millis widest(const std::vector<Millis>& widths) const {
    const auto last = std::ranges::find_last_if(widths, [&](Millis width) { return suits(width); });
    return last.empty() ? 0 : last.front();
  }

  void add_panes(Method method, bool is_widest) {
    const Form& form = method.forms->front();
    const bool for_one_query = method.materialization == When::Query;
    const bool on_arrival = method.materialization == When::Ingestion && site_.is_pushed() &&
                            grid_of(site_.query, demand_) % method.pane == 0;
    // Panes that serve one evaluation are work on top of it, unless they are asked for or make a sketch.
    const bool from_reads = site_.deployment.raw_data_retained && !demand_.is_instant && suits(method.pane) &&
                            (!for_one_query || (is_widest && (site_.pinned || form.sketch)));
    // A level is offered once the longest window of the source would use it. Sorted runs are not merged, only listed.
    const bool has_levels = !for_one_query && (form.sketch || form.family != summary::Family::SortedValues);
    const Millis panes = has_levels ? site_.siblings.longest_window() / method.pane : 0;
    const int most = panes >= 192 ? 6 : (panes >= 12 ? 3 : 1);
    for (const int levels : {1, 3, 6}) {
      if (levels > most || (levels < most && !site_.all.breadth.all_levels)) continue;
      method.levels = levels;
      if (on_arrival) {
        add_pushed(method);
      } else if (from_reads) {
        add_read(method);
      }
    }
  }

  double rows_of(const Method& method, Volume volume) const {
    if (method.keys == nullptr) return volume.series;
    const double narrowed = volume.series / scanned_.series;
    return std::max(std::min(scanned_.series, source_.likely_groups(*method.keys)) * narrowed, 1.0);
  }

  Use following(const Method& method) const {
    const Build wanted{.kind = Kind::Following, .scan = method.scan};
    return {site_.memo.build(wanted, [&](Build& build) {
      const double samples = scanned_.series * scanned_.samples_in(kSecond);
      build.fixed = {samples * costs_.tail_sample, samples * costs_.upstream_tail_sample};
    })};
  }

  Use samples(const Method& method, Millis span) const {
    const Build wanted{.kind = Kind::Samples, .scan = method.scan};
    return {site_.memo.build(wanted,
                             [&](Build& build) {
                               build.fixed.memory = kFeedBytes + (scanned_.series * kSeriesBytes);
                               build.per_unit.memory = scanned_.series * scanned_.samples_in(1) * scanned_.sample_bytes;
                             }),
            real(span)};
  }

  Use reading(const Method& method, Millis period) const {
    const Build wanted{.kind = Kind::Reading, .scan = method.scan};
    return {site_.memo.build(wanted,
                             [&](Build& build) {
                               // Each read comes with a look at the upstream's metrics and a listing of the series.
                               const Work beside{2 * costs_.request, 2 * costs_.upstream_request};
                               build.per_unit = (tail_read_work(scanned_, 0, 0, costs_) + beside).every(kSecond);
                             }),
            1 / seconds(period)};
  }

  Use fetching(const Method& method) const {
    const Build wanted{.kind = Kind::Fetching, .scan = method.scan, .variant = demand_.offset};
    return {
        site_.memo.build(wanted,
                         [&](Build& build) {
                           build.fixed = read_work(scanned_, 1, costs_).every(kOnceIn);
                           const double samples = scanned_.series * scanned_.samples_in(1);
                           build.per_unit =
                               Work{samples * costs_.read_sample, samples * costs_.upstream_read_sample}.every(kOnceIn);
                         }),
        real(reach())};
  }

  Use rereading(const Method& method) const {
    const Build wanted{.kind = Kind::Rereading, .scan = method.scan, .variant = demand_.window + demand_.offset};
    return {site_.memo.build(wanted, [&](Build& build) {
      build.fixed = read_work(scanned_, kEdgeSpan, costs_).every(kEdgeSpan);
      build.fixed.memory = scanned_.series * scanned_.samples_in(real(kEdgeSpan + method.pane)) * scanned_.sample_bytes;
    })};
  }

  // Filling the panes, for each millisecond of samples, and what they then hold.
  std::pair<double, double> pane_work_and_bytes(const Method& method) const {
    const Form& form = method.forms->front();
    const double rows = rows_of(method, scanned_);
    double work =
        scanned_.series * ((scanned_.samples_in(1) * add_cost(form, costs_)) + (costs_.series / real(method.pane)));
    double bytes = 0;
    double width = real(method.pane);
    for (int level = 0; level < method.levels; ++level, width *= kPaneFanOut) {
      const double values = scanned_.samples_in(width) * scanned_.series / rows;
      bytes += rows * state_bytes(form, values) / width;
      if (level + 1 < method.levels) work += rows * merge_cost(form, values, costs_) / width;
    }
    return {work, bytes};
  }

  Use panes(const Method& method) const {
    const Form& form = method.forms->front();
    const bool for_one_query = method.materialization == When::Query;
    const Build wanted{.kind = Kind::Summary,
                       .scan = method.scan,
                       .keys = method.keys,
                       .form = site_.memo.intern(form.shared()),
                       .period = method.pane,
                       .levels = method.levels,
                       .variant = for_one_query ? std::ssize(site_.memo.builds()) : 0};
    const auto price = [&](Build& build) {
      const auto [work, bytes] = pane_work_and_bytes(method);
      if (for_one_query) {
        build.per_unit.cpu = work / seconds(site_.every());
      } else {
        build.fixed = {.cpu = work * kSecond, .memory = bytes * real(method.pane)};
        build.per_unit.memory = bytes;
      }
    };
    const Millis behind = std::max<Millis>(demand_.offset, 0);
    // With no raw data, a step that is lost must be had from the panes again.
    const Millis held = site_.deployment.raw_data_retained ? demand_.window : reach();
    return {site_.memo.build(wanted, price), real(for_one_query ? reach() : held + behind)};
  }

  // One evaluation computes only the steps that it has not kept.
  double steps_computed(const Method& method) const {
    const double new_steps = real(site_.every()) / real(std::max<Millis>(demand_.step, 1));
    return keeps_steps(method) && site_.query.every ? std::min(demand_.steps(), new_steps) : demand_.steps();
  }

  // Adds computing the result, which `work` does for a number of steps, and sending it. `input` is the build that it
  // is computed from.
  template <class Compute>
  void add_evaluation(Candidate candidate, std::uint32_t input, Compute work) {
    const Method& method = candidate.method;
    const double steps = steps_computed(method);
    const auto compute = [&](double count) {
      const double above = demand_.grouping ? (own_.series * costs_.series / 3) + (results_ * costs_.group) : 0;
      return work(count) + above + (demand_.places > 0 ? results_ * count * costs_.sorted_sample : 0);
    };
    const bool keeps = keeps_steps(method);
    // Evaluations that come faster than the steps mostly find nothing new.
    const double computing = steps < 1 ? steps * compute(1) : compute(steps);
    const double sending =
        costs_.request + (keeps ? printing() * (kCopiedShare + (steps / demand_.steps())) : printing());
    // A periodic query is also run once ahead of each request.
    candidate.own.cpu += (sending + (site_.query.every ? costs_.request : 0)) / seconds(site_.every());
    candidate.latency += compute(std::max(steps, 1.0)) + sending;

    // Steps that are kept serve every schedule. Any other result serves those who ask at the same time.
    const std::int64_t alone = -std::ssize(site_.memo.builds()) - 1;
    Build wanted{.kind = Kind::Evaluation,
                 .scan = method.scan,
                 .text = result_,
                 .period = keeps ? demand_.step : site_.every(),
                 .levels = keeps ? 1 : 0,
                 .variant = result_ != nullptr ? input : alone};
    const auto by_cpu = [](Build& build) { build.per_unit.cpu = 1; };
    if (result_ != nullptr && (keeps || demand_.step == 0)) {
      candidate.uses.push_back({site_.memo.build(wanted, by_cpu), computing / seconds(site_.every())});
    } else {
      candidate.own.cpu += computing / seconds(site_.every());
    }
    if (keeps) {
      // A ranking returns other series at other steps.
      const double rows = demand_.places > 0 ? std::min(results_, 3 * demand_.places) : results_;
      wanted.kind = Kind::Steps;
      candidate.uses.push_back({site_.memo.build(wanted, [](Build& build) { build.per_unit.memory = 1; }),
                                rows * demand_.steps() * kKeptPointBytes});
    }
    found_.push_back(std::move(candidate));
  }

  // The samples come from the upstream, and so do the edges of any panes.
  void add_read(const Method& method) {
    const When when = method.materialization;
    const Millis staleness = site_.deployment.max_staleness;
    const bool is_pinned = site_.query.pin.materialization.has_value();
    if (!is_pinned && when == When::Kept && method.pane == 0 && demand_.step == 0) return;
    if (!is_pinned && when == When::Ingestion && staleness == 0) return;
    // Requests that outrun the staleness cause the same reads either way, and need not wait for them.
    const bool outruns = site_.query.every && site_.every() <= staleness;
    if (!is_pinned && when != When::Ingestion && outruns &&
        std::ranges::contains(site_.materializations, When::Ingestion))
      return;

    // Otherwise background reads only add to the price of `kept`, and one such candidate is enough to show it.
    const bool only_dearer = when == When::Ingestion && !outruns && !site_.query.max_latency_ms &&
                             std::ranges::contains(site_.materializations, When::Kept);
    if (only_dearer && (method.scan != site_.scans.front() || method.keys != nullptr || method.levels != 1)) return;

    Candidate candidate{.method = method, .uses = {raw_data_}};
    // A read serves every request until it is stale. In the background, one is made each time that happens.
    const Millis read_every =
        std::max<Millis>(when == When::Ingestion ? staleness : std::max(site_.every(), staleness), 1);
    if (site_.query.every) {
      candidate.uses.append_range(std::array{following(method), reading(method, read_every)});
      if (when != When::Ingestion) candidate.latency = tail_read_work(scanned_, read_every, 0, costs_).total();
    } else {
      candidate.uses.push_back(fetching(method));
      candidate.latency = read_work(scanned_, reach(), costs_).total();
    }

    const bool keeps_panes = method.pane != 0 && when != When::Query;
    const Millis needed = keeps_panes ? method.pane : (keeps_steps(method) ? demand_.window : reach());
    const bool rereads = keeps_panes && demand_.window > kOpenSpan + kEdgeSpan + method.pane;
    const Millis held = keeps_panes && !rereads ? std::max(kOpenSpan, demand_.window) : std::max(kOpenSpan, needed);
    const Use raw_samples = samples(method, site_.query.every ? std::min(held, reach()) : reach());
    candidate.uses.push_back(raw_samples);
    if (rereads) candidate.uses.push_back(rereading(method));
    // Picking its series out of a wider scan.
    const double picking = method.scan == site_.scans.front() ? 0 : scanned_.series * costs_.series / 10;

    if (method.pane == 0) {
      return add_evaluation(std::move(candidate), raw_samples.build,
                            [&](double steps) { return picking + compute_cost(demand_, own_, steps, costs_); });
    }
    const Use chain = panes(method);
    candidate.uses.push_back(chain);
    const Millis built = when == When::Query ? reach() : (when == When::Kept ? std::min(site_.every(), reach()) : 0);
    candidate.latency += pane_work_and_bytes(method).first * real(built);
    const Paning paning{method.forms->front(), method.pane, method.levels};
    add_evaluation(std::move(candidate), chain.build, [&](double steps) {
      return picking + compute_cost(demand_, own_, steps, paning, rows_of(method, own_), costs_);
    });
  }

  // The samples are added to the panes as they arrive, and every window is made of whole panes.
  void add_pushed(const Method& method) {
    const Use chain = panes(method);
    const Paning paning{method.forms->front(), method.pane, method.levels};
    const double rows = rows_of(method, own_);
    const double merges =
        window_merge_cost(paning, demand_.window, own_.samples_in(real(method.pane)) * own_.series / rows, costs_);
    add_evaluation({.method = method, .uses = {following(method), samples(method, 0), chain}}, chain.build,
                   [&](double steps) { return steps * rows * (costs_.step + merges); });
  }

  const Site& site_;
  const Demand& demand_;
  const OperationCosts& costs_;
  const Source& source_;
  const Volume own_;
  const std::string* const result_;
  const double results_;
  const double returned_;
  const Use raw_data_;
  Volume scanned_;  // Of the scan whose candidates are being made.
  std::vector<Candidate> found_;
};

}  // namespace

std::vector<Candidate> metric_candidates(const Site& site) { return MetricWays(site).all(); }

Candidate raw_metric_candidate(const Site& site) {
  if (site.demand.kind == SourceKind::Metric) return MetricWays(site).raw();
  const Work work{0,
                  raw_engine_cost(site.demand, volume_of(site.query, site.demand, site.facts), site.deployment.costs)};
  return {{}, work.every(site.every()), work.total()};
}

// Its input has been computed already, so a sketch pays only by sparing a sort, or a group for each counted value.
std::vector<Candidate> result_candidates(const Site& site) {
  const Demand& demand = site.demand;
  const Measure& measure = demand.measure();
  const OperationCosts& costs = site.deployment.costs;
  const double series = rows_of(site.query, demand, site.facts);
  const Source& source =
      site.facts.source(demand.inputs.empty() ? "" : site.query.demands[demand.inputs.front()].source);
  const double counted = measure.counted.empty() ? 0 : std::min(series, source.likely_groups(measure.counted));
  const bool sorts = std::holds_alternative<summary::intent::Quantile>(measure.intent);
  const double steps = demand.step == 0 ? 1 : std::clamp(real(site.every()) / real(demand.step), 1.0, demand.steps());

  std::vector<Candidate> found;
  const auto add = [&](const Forms* forms, double work) {
    found.push_back({{.forms = forms}, Work{work}.every(site.every()), work});
  };
  if (!site.pinned) {
    add(nullptr, (counted * (costs.group + (steps * costs.step))) +
                     (series * steps * (sorts ? costs.sorted_sample : costs.sample)));
  }
  for (const Forms* forms : site.forms) {
    const Form& form = forms->front();
    const double sketches = demand.grouping ? std::min(series, source.likely_groups(*demand.grouping)) : 1;
    const double each = costs.sketch_merge + (state_bytes(form, series / sketches) * costs.merged_count_byte);
    const double ranking = demand.places > 0 ? costs.sorted_sample : 0;
    add(forms, steps * ((sketches * each) + (series * (add_cost(form, costs) + ranking))));
  }
  return found;
}

}  // namespace precis::planner
