#include "sql/pricing.h"

#include <algorithm>
#include <ranges>

#include "planner/table_costs.h"
#include "sql/time_grid.h"

namespace precis::sql {
namespace {

using planner::OperationCosts;
using tables::kEver;

struct Range {
  std::string column;
  double least;
  double greatest;
};

Range range_of(const std::string& column, Interval times) {
  return {column, static_cast<double>(times.from), static_cast<double>(times.to)};
}

std::vector<Range> ranges_in(const Aggregation& aggregation, const Zone& zone) {
  std::vector<Range> ranges;
  const auto narrow = [&](const Range& range) {
    const auto same = std::ranges::find(ranges, range.column, &Range::column);
    if (same == ranges.end()) return ranges.push_back(range);
    *same = {range.column, std::max(same->least, range.least), std::min(same->greatest, range.greatest)};
  };
  for (const Scalar& filter : aggregation.filters) {
    if (filter.kind != Scalar::Kind::Comparison || filter.operands.size() != 2) continue;
    // DuckDB cannot skip by a column that it first has to move into a time zone.
    if (!filter.operands[0].zone.empty()) continue;
    const std::optional<double> limit = filter.operands[1].number;
    if (const std::optional<TimeBound> bound = time_bound_of(filter, zone)) {
      narrow(range_of(bound->column.name, bound->outer));
    } else if (filter.operands[0].kind == Scalar::Kind::Column && limit && filter.name.find_first_of("<=>") == 0) {
      narrow({filter.operands[0].name, filter.name[0] == '<' ? -summary::kInfinity : *limit,
              filter.name[0] == '>' ? summary::kInfinity : *limit});
    }
  }
  return ranges;
}

// Of a segment's rows, if their values are spread evenly.
struct Shares {
  double read = 1;
  double kept = 1;
};

Shares shares_of(const tables::Segment& segment, const std::vector<Range>& ranges) {
  Shares shares;
  for (const Range& range : ranges) {
    const auto found = segment.extents.find(range.column);
    if (found == segment.extents.end()) continue;
    const tables::Extent& extent = found->second;
    const double overlap = std::min(range.greatest, extent.greatest) - std::max(range.least, extent.least);
    const double span = extent.greatest - extent.least;
    if (overlap < 0) return {0, 0};
    if (span > 0)
      shares = {std::min(shares.read, (overlap + extent.row_group_span) / span), shares.kept * overlap / span};
  }
  return shares;
}

double key_count(const Aggregation& aggregation) { return static_cast<double>(aggregation.groups.size()); }

// For a row that passes the filters, with no sketch.
double exact_row_cost(const Aggregation& aggregation, const OperationCosts& costs) {
  double cost = planner::grouping_cost(key_count(aggregation), costs);
  for (const Measure& measure : aggregation.measures) {
    cost += planner::update_cost({}, costs);
    if (measure.distinct || measure.function == Measure::kSquaredNorm) {
      cost += planner::distinct_cost(key_count(aggregation), costs);
    }
    if (!measure.ranks.empty()) cost += costs.table_sorted_row;
  }
  return cost;
}

planner::Form form_of(const tables::StateColumn& state) {
  return {.sketch = state.sketch.transform([](const tables::SketchShape& sketch) {
    return summary::Sized{sketch.family, {sketch.width, sketch.rows}, 0};
  })};
}

// For a raw row that joins a view's state, and for a row of that state which stands for `values` raw ones.
std::pair<double, double> view_row_costs(const Aggregation& aggregation, const Match& match, double values,
                                         const OperationCosts& costs) {
  double raw = planner::grouping_cost(static_cast<double>(match.dimensions.size()), costs);
  double stored = planner::grouping_cost(static_cast<double>(match.view->keys.size()), costs);
  for (const std::size_t state : match.states) {
    const planner::Form form = form_of(match.view->states[state]);
    raw += planner::update_cost(form, costs);
    stored += planner::stored_merge_cost(form, values, costs);
  }
  const bool counts_keys = match.estimates.empty() && std::ranges::any_of(aggregation.measures, &Measure::distinct);
  const double distinct = counts_keys ? planner::distinct_cost(key_count(aggregation), costs) : 0;
  return {raw + distinct, stored + distinct};
}

double scan_nanoseconds(double kept_row_cost, const tables::Segments& segments, const std::vector<Range>& ranges,
                        const OperationCosts& costs) {
  double total = 0;
  for (const tables::SegmentPtr& segment : segments) {
    const Shares shares = shares_of(*segment, ranges);
    total += planner::file_cost(costs) +
             (static_cast<double>(segment->rows) * ((shares.read * costs.table_row) + (shares.kept * kept_row_cost)));
  }
  return total;
}

Route::Edge edge_at(Interval times, const tables::Coverage& coverage, const Bucket& bucket) {
  // A local bucket's key may be on the wall clock, which is within a day of the column's time.
  const std::int64_t doubt = bucket.zone.empty() ? 0 : tables::kMicrosPerDay;
  const Interval keys{floor_on(bucket.grid, times.from - doubt) - doubt, times.to + doubt};
  Route::Edge edge{times, {}};
  for (const auto& [segment, held] : std::views::zip(coverage.covered, coverage.times)) {
    if (held.overlaps(keys)) edge.segments.push_back(segment);
  }
  return edge;
}

}  // namespace

Route route_for(const Aggregation& aggregation, Match match, tables::CoveragePtr coverage, double folded_share,
                const Zone& zone, const OperationCosts& costs) {
  Route route{std::move(match), std::move(coverage)};
  const Match& found = route.match;
  const tables::Coverage& held = *route.coverage;
  std::vector<Range> ranges = ranges_in(aggregation, zone);
  route.uncovered = held.uncovered;
  double share = folded_share;
  const auto state_rows = static_cast<double>(held.state_rows);
  const auto [raw_row, stored_row] =
      view_row_costs(aggregation, found, static_cast<double>(held.covered_rows) / ((share * state_rows) + 1), costs);
  if (found.whole != kEver) {
    const Bucket& bucket = *found.view->keys[*found.view->time_key].bucket;
    std::erase_if(route.uncovered, [&](const tables::SegmentPtr& segment) {
      return !held.table->may_have(*segment, bucket.column.name, found.times);
    });
    std::vector<Interval> cut;
    if (found.times.from < found.whole.from) cut.push_back({found.times.from, found.whole.from - 1});
    if (found.times.to > found.whole.to) cut.push_back({found.whole.to + 1, found.times.to});
    for (const Interval times : cut) {
      Route::Edge edge = edge_at(times, held, bucket);
      route.nanoseconds += scan_nanoseconds(raw_row, edge.segments, {range_of(bucket.column.name, times)}, costs);
      if (!edge.segments.empty()) route.edges.push_back(std::move(edge));
    }
    const auto length = [](Interval times) {
      return std::max(static_cast<double>(times.to) - static_cast<double>(times.from), 0.0) + 1;
    };
    share *= length(held.all_times.intersection(found.whole_keys)) / length(held.all_times);
    ranges.push_back(range_of(bucket.column.name, found.times));
  }
  route.nanoseconds += (share * state_rows * stored_row) + scan_nanoseconds(raw_row, route.uncovered, ranges, costs);
  return route;
}

double raw_nanoseconds(const Aggregation& aggregation, const tables::Table& table, const Zone& zone,
                       const OperationCosts& costs) {
  const std::vector<Range> ranges = ranges_in(aggregation, zone);
  const double kept_row = exact_row_cost(aggregation, costs);
  if (!ranges.empty()) return scan_nanoseconds(kept_row, table.segments, ranges, costs);
  return (planner::file_cost(costs) * static_cast<double>(table.segments.size())) +
         (static_cast<double>(table.rows) * (costs.table_row + kept_row));
}

}  // namespace precis::sql
