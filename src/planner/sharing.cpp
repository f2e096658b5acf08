#include "planner/sharing.h"

#include <algorithm>
#include <numeric>
#include <ranges>

namespace precis::planner {
namespace {

using Filter = std::vector<Condition>;

constexpr std::array kPaneWidths{kSecond,      5 * kSecond, 15 * kSecond, kMinute, 5 * kMinute,
                                 15 * kMinute, kHour,       6 * kHour,    kDay};

template <class Sorted>
Sorted united(const Sorted& left, const Sorted& right) {
  Sorted both;
  std::ranges::set_union(left, right, std::back_inserter(both));
  return both;
}

Filter remainder(const Filter& filter, const Filter& applied) {
  Filter rest;
  std::ranges::set_difference(filter, applied, std::back_inserter(rest));
  return rest;
}

Keys keys_of(const Filter& filter) {
  auto keys = filter | std::views::transform(&Condition::key) | std::ranges::to<std::set>();
  return {keys.begin(), keys.end()};
}

}  // namespace

Millis grid_of(const Query& query, const Demand& demand) {
  const Millis advance = demand.step != 0 ? demand.step : query.every.value_or(0);
  return std::gcd(std::gcd(demand.window, advance), demand.offset);
}

Siblings::Subject Siblings::subject_of(const Measure& measure) {
  return {summary::exact_family(measure.intent), {measure.value, measure.counted}};
}

void Siblings::add(const Query& query, const Demand& demand) {
  filters_.insert(demand.filter);
  common_grid_ = std::gcd(common_grid_, grid_of(query, demand));
  longest_window_ = std::max(longest_window_, demand.window);
  if (demand.kind == SourceKind::Metric && !demand.merges_across_series) return;
  const Measure& measure = demand.measure();
  groupings_[subject_of(measure)].insert(demand.grouping.value_or(Keys()));
}

void Siblings::add(const Measure& measure, const summary::Sized& sketch) {
  sketches_[{measure.value, measure.counted}].insert({sketch.family, sketch.shape, 0});
}

void Siblings::close() {
  std::map<Keys, Filter> common;
  std::map<std::pair<std::string, Filter>, int> apart_from;
  for (const Filter& filter : filters_) {
    Filter& shared = common.try_emplace(keys_of(filter), filter).first->second;
    shared = remainder(shared, remainder(shared, filter));
    for (const Condition& condition : filter) ++apart_from[{condition.key, remainder(filter, {condition})}];
  }
  filters_.insert_range(common | std::views::values);
  for (const auto& [rest, count] : apart_from) {
    if (count > 1) filters_.insert(rest.second);
  }
  std::map<Condition, int> uses;
  for (const Condition& condition : filters_ | std::views::join) ++uses[condition];
  for (const Filter& filter : filters_) {
    const auto rarest = std::ranges::min_element(filter, {}, [&](const Condition& one) { return uses[one]; });
    if (!filter.empty()) filters_with_[*rarest].push_back(&filter);
  }
  for (std::set<Keys>& groupings : groupings_ | std::views::values) {
    groupings.insert(std::ranges::fold_left(groupings, Keys(), united<Keys>));
  }
}

std::vector<Filter> Siblings::filters_for(const Demand& demand) const {
  std::vector<Filter> found{demand.filter};
  const auto consider = [&](const Filter& wider) {
    if (wider.size() >= demand.filter.size() || !std::ranges::includes(demand.filter, wider)) return;
    if (!std::ranges::contains(remainder(demand.filter, wider), "", &Condition::key)) found.push_back(wider);
  };
  // With no name, the rest of a selector might match everything.
  if (demand.source.empty()) return found;
  for (const Condition& condition : demand.filter) {
    const auto filters = filters_with_.find(condition);
    if (filters == filters_with_.end()) continue;
    for (const Filter* filter : filters->second) consider(*filter);
  }
  if (filters_.contains({})) consider({});
  std::ranges::stable_sort(found, std::greater(), &Filter::size);

  return found;
}

std::vector<Keys> Siblings::keys_for(const Demand& demand, const Scan& scan) const {
  const Measure& measure = demand.measure();
  const Keys own = demand.grouping.value_or(Keys());
  const Keys tested = keys_of(remainder(demand.filter, scan.filter));
  std::set<Keys> distinct;
  for (const Keys& grouping : groupings_.at(subject_of(measure))) {
    if (std::ranges::includes(grouping, own)) distinct.insert(united(grouping, tested));
  }
  std::vector<Keys> found(std::from_range, distinct);
  std::ranges::stable_sort(found, {}, &Keys::size);

  return found;
}

std::vector<summary::Sized> Siblings::sketches_for(const Measure& measure, const summary::Sized& own) const {
  std::vector<summary::Sized> found;
  for (const summary::Sized& other : sketches_.at({measure.value, measure.counted})) {
    if (other.family == own.family && other.shape.width >= own.shape.width && other.shape.rows >= own.shape.rows) {
      found.push_back({own.family, other.shape, own.series});
    }
  }

  return found;
}

std::vector<Millis> Siblings::pane_widths_for(const Query& query, const Demand& demand) const {
  std::set<Millis> widths(std::from_range, kPaneWidths);
  for (const Millis grid : {grid_of(query, demand), common_grid_}) {
    // A period that was measured has no round value.
    if (grid % kSecond == 0) widths.insert(grid);
  }
  std::erase_if(widths, [&](Millis width) { return width == 0 || width > demand.window; });
  return {widths.begin(), widths.end()};
}

}  // namespace precis::planner
