// The ways to serve an aggregate over a table: a view, with a state for each group, pane and measure.

#include <absl/strings/str_join.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "planner/candidates.h"
#include "planner/table_costs.h"

namespace precis::planner {
namespace {

using Kind = Build::Kind;
using When = Materialization;

constexpr double kKeyBytes = 16;
constexpr double kStoredValueBytes = 3;

// How many of the groups get at least one of the rows.
double occupied(double groups, double rows) { return std::max(groups * -std::expm1(-rows / groups), 1.0); }

class TableWays {
 public:
  explicit TableWays(const Site& site)
      : site_(site),
        demand_(site.demand),
        costs_(site.deployment.costs),
        table_(site.facts.source(demand_.source)),
        rows_(rows_of(site.query, demand_, site.facts)),
        grouping_(demand_.grouping.value_or(Keys())),
        raw_data_(site.raw_data(table_.rows_per_second / kSecond * kStoredValueBytes * real(std::ssize(table_.columns)),
                                (rows_ / table_.rows_per_second * kSecond) + real(demand_.offset))) {}

  Candidate raw() const {
    const double work = finishing() + (rows_ * row_cost(nullptr));
    return {{.scan = site_.scans.front()}, Work{work}.every(site_.every()), work, {raw_data_}};
  }

  // A demand is either left to DuckDB as it is, or served by a view, which is built as its rows arrive.
  std::vector<Candidate> all() {
    const auto allows = [&](When when) { return std::ranges::contains(site_.materializations, when); };
    if (allows(When::Query) && !site_.pinned && (site_.query.demands.size() > 1 || site_.query.pin.materialization)) {
      found_.push_back(raw());
    }
    if (!allows(When::Ingestion)) return std::move(found_);
    for (const Scan* scan : site_.scans) {
      for (const Keys& keys : site_.key_sets(*scan)) {
        for (const Forms* forms : site_.forms) add_views({When::Ingestion, scan, forms, with_counted(keys, *forms)});
      }
    }
    return std::move(found_);
  }

 private:
  const Keys* with_counted(const Keys& keys, const Forms& forms) const {
    std::set<std::string> all(std::from_range, keys);
    for (const auto [measure, form] : std::views::zip(demand_.measures, forms)) {
      if (!form.sketch) all.insert_range(measure.counted);
    }
    return site_.memo.intern(Keys(std::from_range, all));
  }

  // Aggregating one raw row, exactly or into sketches.
  double row_cost(const Forms* forms) const {
    const double keys = real(std::ssize(grouping_));
    double cost = grouping_cost(keys, costs_);
    for (std::size_t index = 0; const Measure& measure : demand_.measures) {
      const Form form = forms != nullptr ? (*forms)[index++] : Form();
      if (!form.sketch && !measure.counted.empty()) cost += distinct_cost(keys, costs_);
      if (!form.sketch && std::holds_alternative<summary::intent::Quantile>(measure.intent))
        cost += costs_.table_sorted_row;
      cost += update_cost(form, costs_);
    }
    return costs_.table_row + (cost * table_.share(demand_.filter));
  }

  double finishing() const {
    return costs_.table_statement + (occupied(table_.likely_groups(grouping_), rows_) * costs_.group);
  }

  void add_views(Method method) {
    if (demand_.window == 0) return add_view(method);
    for (const Millis width : site_.pane_widths()) {
      const bool fits = site_.deployment.raw_data_retained ? site_.pinned || width * kPaneFanOut <= demand_.window
                                                           : grid_of(site_.query, demand_) % width == 0;
      method.pane = width;
      if (fits) add_view(method);
    }
  }

  void add_view(const Method& method) {
    const double share = table_.share(method.scan->filter);
    const double rate = table_.rows_per_second * share;
    const double rows_in_pane = method.pane == 0 ? rows_ * share : rate * seconds(method.pane);
    // A key that the scan holds to one value makes no more groups.
    const double groups =
        occupied(std::max(table_.likely_groups(*method.keys) * fixed_share(method), 1.0), rows_in_pane);
    const double values = rows_in_pane / groups;
    // Without panes, the state of new rows is folded in about once a minute.
    const double written = method.pane == 0 ? occupied(groups, rate * 60) / 60 : groups / seconds(method.pane);
    const double panes = method.pane == 0 ? 1 : real(demand_.window) / real(method.pane);
    const double kept = method.pane == 0 ? 1 : panes + (real(demand_.offset) / real(method.pane)) + 1;

    Candidate candidate{.method = method};
    const auto add_part = [&](Build wanted, double row_work, double state_work, double bytes) {
      wanted.variant = std::to_underlying(method.materialization);
      const auto price = [&](Build& build) {
        build.fixed.cpu = (rate * row_work) + (written * state_work);
        build.per_unit = {.memory = groups * bytes, .disk = groups * bytes};
      };
      candidate.uses.push_back({site_.memo.build(wanted, price), kept});
    };
    const double keys = real(std::ssize(*method.keys));
    Build wanted{.kind = Kind::Groups, .scan = method.scan, .keys = method.keys, .period = method.pane};
    // A table of groups that outgrows the processor's cache is as slow as an exact distinct count.
    const double grouping = grouping_cost(keys + 1, costs_) + (groups > 100'000 ? costs_.table_distinct_row : 0);
    add_part(wanted, grouping, costs_.table_state, kKeyBytes * (keys + 1));
    double merging = grouping_cost(keys + 1, costs_);
    wanted.kind = Kind::Summary;
    for (const auto [measure, form] : std::views::zip(demand_.measures, *method.forms)) {
      const double merge = stored_merge_cost(form, values, costs_);
      wanted.form = site_.memo.intern(form.shared());
      const std::string counted = form.sketch ? absl::StrJoin(measure.counted, ", ") : "";
      wanted.text = site_.memo.intern(counted.empty() || measure.value.empty() ? counted + measure.value
                                                                               : measure.value + " by " + counted);
      add_part(wanted, update_cost(form, costs_), merge, state_bytes(form, values));
      merging +=
          merge + (!form.sketch && !measure.counted.empty() ? distinct_cost(real(std::ssize(grouping_)), costs_) : 0);
    }

    // The two edges of a trailing window come from raw rows, and together are one pane long on average.
    const bool has_edges = method.pane != 0 && site_.deployment.raw_data_retained;
    const double edges = has_edges ? table_.rows_per_second * seconds(method.pane) * row_cost(method.forms) : 0;
    const double read = groups * std::max(table_.share(demand_.filter) / share, 1 / groups);
    const double work = finishing() + edges + (panes * ((groups * costs_.table_key / 4) + (read * merging)));
    candidate.own = Work{work}.every(site_.every());
    candidate.latency = work;
    if (has_edges) candidate.uses.push_back(raw_data_);
    found_.push_back(std::move(candidate));
  }

  double fixed_share(const Method& method) const {
    std::vector<Condition> on_keys = method.scan->filter;
    std::erase_if(on_keys,
                  [&](const Condition& condition) { return !std::ranges::contains(*method.keys, condition.key); });
    return table_.share(on_keys);
  }

  const Site& site_;
  const Demand& demand_;
  const OperationCosts& costs_;
  const Source& table_;
  const double rows_;
  const Keys grouping_;
  const Use raw_data_;
  std::vector<Candidate> found_;
};

}  // namespace

std::vector<Candidate> table_candidates(const Site& site) { return TableWays(site).all(); }
Candidate raw_table_candidate(const Site& site) { return TableWays(site).raw(); }

}  // namespace precis::planner
