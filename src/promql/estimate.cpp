#include "promql/estimate.h"

#include <boost/unordered/unordered_flat_set.hpp>

#include <ranges>

#include "base/parallel.h"
#include "promql/groups.h"
#include "summary/count_min_heap.h"
#include "summary/dd_sketch.h"
#include "summary/hll.h"
#include "summary/kll.h"
#include "summary/kmv.h"

namespace precis::promql {
namespace {

using summary::Hash;
using summary::Sized;
using summary::SketchFamily;
using summary::Weighted;

Hash hash_of(const Labels& labels) { return summary::scatter(hash_value(labels)); }

void for_each_step(const Matrix& input, absl::FunctionRef<void(std::size_t)> work) {
  parallel_for(input.steps(), 1000 + (20 * static_cast<double>(input.rows())), [&](std::size_t step) {
    for (std::size_t row = 0; input.slack() == Slack::Possible && row < input.rows(); ++row) {
      if (!is_close_enough(input.row(row)[step])) undecided("a sketch's input");
    }
    work(step);
  });
}

// For each group and step, reads a sketch of `item(row, value)` over the group's rows.
template <summary::Sketch S, class Item, class Read>
Matrix sketch_groups(const Sized& sized, const Grouping& grouping, const Matrix& input, Item item, Read read) {
  Groups groups(grouping);
  groups.add_all(input.labels);
  require_sized_for(sized, groups.keys.size());
  Matrix result(std::move(groups.keys), input.steps(), Slack::None);
  for_each_step(input, [&](std::size_t step) {
    std::vector<typename S::Input> items;
    for (std::size_t group = 0; group < result.rows(); ++group) {
      items.clear();
      for (const std::size_t row : groups.members[group]) {
        if (input.row(row).has(step)) items.push_back(item(row, input.row(row).values[step]));
      }
      if (items.empty()) continue;
      S sketch(sized.shape);
      sketch.add(items);
      result.row(group).values[step] = read(sketch);
    }
  });
  return result;
}

Labels key_of(const Labels& labels, const Grouping* grouping, Labels key = {}) {
  key.clear();
  for (const auto [name, value] : labels) {
    if (grouping == nullptr || grouping->keeps(name)) key.append(name, value);
  }
  return key;
}

// Of the group of each row, or with no grouping, of the row itself. No table of the groups is made.
std::vector<Hash> key_hashes(const Grouping* grouping, const Matrix& input) {
  std::vector<Hash> hashes;
  hashes.reserve(input.rows());
  Labels key;
  for (const Labels& labels : input.labels) hashes.push_back(hash_of(key = key_of(labels, grouping, std::move(key))));
  return hashes;
}

// Of the totals by key, or with no aggregate, of the series' own values.
template <summary::Sketch S>
S sketch_totals(const Sized& sized, const Aggregate* totals, std::span<const Hash> keys, const Matrix& input,
                std::size_t step) {
  const bool counts = totals != nullptr && totals->op == Aggregator::Count;
  std::vector<Weighted> items;
  items.reserve(input.rows());
  for (std::size_t row = 0; row < input.rows(); ++row) {
    if (input.row(row).has(step)) items.push_back({keys[row], counts ? 1 : input.row(row).values[step]});
  }
  S filled(sized.shape);
  filled.add(items);
  return filled;
}

template <summary::Sketch S>
Matrix read_totals(const Sized& sized, const Aggregate& totals, const Matrix& input) {
  const std::vector<Hash> keys = key_hashes(&totals.grouping, input);
  Groups groups(totals.grouping);
  groups.add_all(input.labels);
  require_sized_for(sized, groups.keys.size());
  Matrix result(std::move(groups.keys), input.steps(), Slack::None);
  for_each_step(input, [&](std::size_t step) {
    const S sketch = sketch_totals<S>(sized, &totals, keys, input, step);
    for (std::size_t group = 0; const std::vector<std::size_t>& rows : groups.members) {
      const bool present = std::ranges::any_of(rows, [&](std::size_t row) { return input.row(row).has(step); });
      result.row(group++).values[step] = present ? sketch.weight_of(keys[rows.front()]) : kAbsent;
    }
  });
  return result;
}

}  // namespace

void require_sized_for(const Sized& sketch, std::size_t series) {
  if (static_cast<double>(series) > sketch.series) fail(ErrorCode::Undecided, "the sketch was sized for fewer series");
}

Matrix estimate_quantile(const Sized& sketch, const Grouping& grouping, double rank, const Matrix& input) {
  const auto value = [](std::size_t /*row*/, double sample) { return sample; };
  const auto read = [&](const auto& filled) { return filled.quantile(rank); };
  return sketch.family == SketchFamily::Kll ? sketch_groups<summary::Kll>(sketch, grouping, input, value, read)
                                            : sketch_groups<summary::DDSketch>(sketch, grouping, input, value, read);
}

Matrix estimate_distinct(const Sized& sketch, const Grouping& outer, const Grouping& inner, const Matrix& input) {
  const std::vector<Hash> keys = key_hashes(&inner, input);
  const auto key = [&](std::size_t row, double /*value*/) { return keys[row]; };
  const auto read = [](const auto& filled) { return filled.distinct(); };
  return sketch.family == SketchFamily::Hll ? sketch_groups<summary::Hll>(sketch, outer, input, key, read)
                                            : sketch_groups<summary::Kmv>(sketch, outer, input, key, read);
}

Matrix estimate_totals(const Sized& sketch, const Aggregate& totals, const Matrix& input) {
  return sketch.family == SketchFamily::CountMin ? read_totals<summary::CountMin>(sketch, totals, input)
                                                 : read_totals<summary::CountSketch>(sketch, totals, input);
}

Matrix estimate_heaviest(const Sized& sketch, double how_many, const Aggregate* totals, const Matrix& input) {
  const auto places = static_cast<std::size_t>(how_many);
  const Grouping* grouping = totals != nullptr ? &totals->grouping : nullptr;
  const std::vector<Hash> keys = key_hashes(grouping, input);
  std::vector<std::vector<Weighted>> tops(input.steps());
  for_each_step(input, [&](std::size_t step) {
    const std::vector<Weighted>& top = tops[step] =
        sketch_totals<summary::CountMinHeap>(sketch, totals, keys, input, step).top(places);
    // With no heavy keys the sketch has too few candidates, though the exact answer fills its places.
    boost::unordered_flat_set<Hash> present;
    for (std::size_t row = 0; top.size() < places && row < input.rows(); ++row) {
      if (input.row(row).has(step)) present.insert(keys[row]);
      if (present.size() > top.size()) fail(ErrorCode::Undecided, "too few series stand out for a sketch to rank them");
    }
  });

  // Only the keys that are returned get their labels.
  boost::unordered_flat_map<Hash, std::size_t> row_of;
  for (const Weighted& winner : tops | std::views::join) row_of.try_emplace(winner.key, row_of.size());
  std::vector<std::size_t> sources(row_of.size());
  for (std::size_t row = 0; row < input.rows(); ++row) {
    if (const auto found = row_of.find(keys[row]); found != row_of.end()) sources[found->second] = row;
  }
  std::vector<Labels> labels;
  for (const std::size_t row : sources) labels.push_back(key_of(input.labels[row], grouping));
  Matrix result(std::move(labels), input.steps(), Slack::None);
  for (std::size_t step = 0; step < tops.size(); ++step) {
    for (const auto [key, weight] : tops[step]) result.row(row_of.at(key)).values[step] = weight;
  }
  return result;
}

}  // namespace precis::promql
