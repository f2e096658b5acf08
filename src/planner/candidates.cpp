#include "planner/candidates.h"

#include <algorithm>
#include <ranges>

namespace precis::planner {
namespace {

using summary::SketchFamily;

constexpr std::size_t kCandidatesBudget = 120'000;
constexpr std::array kBreadths{Breadth{}, Breadth{3, 3, 2, false}, Breadth{2, 2, 2, false}};

constexpr std::string_view kNoRawData = "it reads raw data, and raw_data_retained is false";

void rule_out(QueryCandidates& found, std::string_view candidate, std::string_view reason) {
  Rejection rejection{std::string(candidate), std::string(reason)};
  if (!std::ranges::contains(found.ruled_out, rejection)) found.ruled_out.push_back(std::move(rejection));
}

// Sorts them, and keeps the largest amount of each build.
void normalize(std::vector<Use>& uses) {
  std::ranges::sort(uses, [](Use left, Use right) {
    return std::pair(left.build, right.amount) < std::pair(right.build, left.amount);
  });
  uses.erase(std::ranges::unique(uses, {}, &Use::build).begin(), uses.end());
}

class Generator {
 public:
  Generator(const Facts& facts, const Deployment& deployment, Candidates& output)
      : facts_(facts), deployment_(deployment), output_(output), sizer_(facts) {}

  void run(std::span<const Query> workload) {
    for (const Query& query : workload) {
      for (const Demand& demand : query.demands) introduce(query, demand);
    }
    for (Siblings& siblings : siblings_ | std::views::values) siblings.close();
    // A workload with too many is begun again, each time with fewer.
    for (const Breadth breadth : kBreadths) {
      output_.breadth = breadth;
      output_.queries.clear();
      std::size_t count = 0;
      for (const Query& query : workload) {
        if (count > kCandidatesBudget && breadth.scans != kBreadths.back().scans) break;
        add_query(query, output_.queries.emplace_back());
        for (const auto& of_demand : output_.queries.back().demands) count += of_demand.size();
      }
      if (output_.queries.size() == workload.size()) return;
      output_.thinned = true;
    }
  }

 private:
  Siblings& siblings_of(const Demand& demand) { return siblings_[{demand.kind, demand.source}]; }

  Result<summary::Sized> size(SketchFamily family, const Query& query, const Demand& demand, const Measure& measure) {
    return sizer_.size(family, demand, measure, rows_of(query, demand, facts_));
  }

  void introduce(const Query& query, const Demand& demand) {
    Siblings& siblings = siblings_of(demand);
    siblings.add(query, demand);
    for (const Measure& measure : demand.measures) {
      for (const SketchFamily family : summary::bind(measure.intent).sketches) {
        if (const auto sketch = size(family, query, demand, measure)) siblings.add(measure, *sketch);
      }
    }
  }

  // Says whether the pin chose among them.
  bool add_forms(const Query& query, const Demand& demand, const Measure& measure, Forms& forms,
                 QueryCandidates& found) {
    const Pin& pin = query.pin;
    const bool pinned =
        pin_fits(pin, demand, measure) && (!pin.sketch || size(*pin.sketch, query, demand, measure).has_value());
    const std::optional<summary::Family> exact = exact_family(demand, measure);
    if (exact && !(pinned && pin.sketch)) forms.push_back({*exact});
    for (const SketchFamily family : summary::bind(measure.intent).sketches) {
      const Result<summary::Sized> own = size(family, query, demand, measure);
      if (!own || pin.family || pin.sketch.value_or(family) != family) {
        rule_out(found, name_of(family), own ? "the workload pins another family" : own.error().message);
        continue;
      }
      const bool alone = demand.kind == SourceKind::Results;
      for (const summary::Sized& sketch :
           alone ? std::vector{*own}
                 : output_.thin_out(siblings_of(demand).sketches_for(measure, *own), output_.breadth.sizes)) {
        forms.push_back({exact.value_or(summary::Family::SortedValues), sketch});
      }
    }
    return pinned;
  }

  // Several measures step through their forms together, since every combination would be too many.
  void add_forms(Site& site, QueryCandidates& found) {
    std::vector<Forms> of_measure;
    for (const Measure& measure : site.demand.measures) {
      site.pinned = add_forms(site.query, site.demand, measure, of_measure.emplace_back(), found) || site.pinned;
    }
    if (std::ranges::any_of(of_measure, &Forms::empty)) return;
    for (std::size_t turn = 0; turn < std::ranges::max(of_measure, {}, &Forms::size).size(); ++turn) {
      Forms together;
      std::set<summary::AccuracyMetric> metrics;
      for (const auto [measure, forms] : std::views::zip(site.demand.measures, of_measure)) {
        const Form& form = together.emplace_back(forms[std::min(turn, forms.size() - 1)]);
        if (form.sketch) metrics.insert(measure.accuracy.metric().value_or(metric_of(form.sketch->family, measure)));
      }
      // One answer states one metric.
      if (metrics.size() <= 1) site.forms.push_back(output_.memo.intern(together));
    }
  }

  void add_scans(Site& site) {
    for (std::vector<Condition>& filter :
         output_.thin_out(site.siblings.filters_for(site.demand), output_.breadth.scans)) {
      const Scan scan{site.demand.source, std::move(filter)};
      const bool needs_size = !site.scans.empty() && site.demand.kind == SourceKind::Metric;
      if (needs_size && facts_.unreadable.contains(scan)) continue;
      if (needs_size && !facts_.measured.contains(scan)) output_.unmeasured.insert(scan);
      if (!needs_size || facts_.knows_size(scan)) site.scans.push_back(output_.memo.intern(scan));
    }
  }

  std::string_view why_not(Materialization when, const Query& query) const {
    if (query.pin.materialization.value_or(when) != when) return "the workload pins another materialization";
    if (when != Materialization::Ingestion && !deployment_.raw_data_retained) return kNoRawData;
    if (query.is_sql && when == Materialization::Kept) return "a view is built as its rows arrive";
    if (query.pin.materialization || (query.is_sql && query.pin.any())) return "";
    if (when == Materialization::Kept && !deployment_.query_time_results_retained) {
      return "query_time_results_retained is false";
    }
    return when != Materialization::Query && !query.every && deployment_.raw_data_retained ? "the query runs once" : "";
  }

  void add_query(const Query& query, QueryCandidates& found) {
    std::vector<Materialization> materializations;
    for (const Materialization when : {Materialization::Query, Materialization::Kept, Materialization::Ingestion}) {
      const std::string_view reason = why_not(when, query);
      if (reason.empty()) materializations.push_back(when);
      if (!reason.empty() && !query.demands.empty()) rule_out(found, name_of(when), reason);
    }

    Candidate& raw = found.raw;
    for (const Demand& demand : query.demands) {
      Site site{query,        demand, facts_, deployment_, siblings_of(demand), output_,
                output_.memo, {},     {},     false,       materializations};
      add_scans(site);
      add_forms(site, found);
      const bool is_table = demand.kind == SourceKind::Table;
      std::vector<Candidate>& candidates = found.demands.emplace_back(
          is_table ? table_candidates(site)
                   : (demand.kind == SourceKind::Metric ? metric_candidates(site) : result_candidates(site)));
      if (candidates.empty()) rule_out(found, "summary", "no summary can serve its aggregate over " + demand.source);
      for (Candidate& candidate : candidates) normalize(candidate.uses);

      const Candidate part = is_table ? raw_table_candidate(site) : raw_metric_candidate(site);
      raw = {{}, raw.own + part.own, raw.latency + part.latency, std::move(raw.uses)};
      raw.uses.append_range(part.uses);
    }
    normalize(raw.uses);

    if (!query.why_no_demands.empty()) rule_out(found, "summary", query.why_no_demands);
    const bool reads_data = !query.demands.empty() || !query.why_no_demands.empty();
    if (reads_data && !deployment_.raw_data_retained) return rule_out(found, "raw engine", kNoRawData);
    if (reads_data && query.pin.any()) return rule_out(found, "raw engine", "the workload pins a summary");
    found.allows_raw = true;
  }

  const Facts& facts_;
  const Deployment& deployment_;
  Candidates& output_;
  Sizer sizer_;
  std::map<std::pair<SourceKind, std::string>, Siblings> siblings_;
};

}  // namespace

Candidates::Candidates(std::span<const Query> workload, const Facts& facts, const Deployment& deployment) {
  Generator(facts, deployment, *this).run(workload);
}

Use Site::raw_data(double bytes_per_millisecond, double span) const {
  const Build wanted{.kind = Build::Kind::RawData,
                     .scan = memo.intern(Scan{demand.source}),
                     .variant = std::to_underlying(demand.kind)};
  return {memo.build(wanted, [&](Build& build) { build.per_unit.disk = bytes_per_millisecond; }), span};
}

Volume volume_of(const Query& query, const Demand& demand, const Facts& facts) {
  if (demand.kind != SourceKind::Results) return facts.volume({demand.source, demand.filter});
  Volume volume{.series = demand.inputs.empty() ? 1.0 : 0.0};
  for (const std::size_t input : demand.inputs) volume.series += volume_of(query, query.demands[input], facts).series;
  return volume;
}

double rows_of(const Query& query, const Demand& demand, const Facts& facts) {
  if (demand.kind != SourceKind::Table) return volume_of(query, demand, facts).series;
  const Source& table = facts.source(demand.source);
  return demand.window != 0 ? table.rows_per_second * seconds(demand.window)
                            : table.rows.value_or(table.rows_per_second * seconds(kDay));
}

}  // namespace precis::planner
