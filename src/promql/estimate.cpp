#include "promql/estimate.h"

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

// The keys of a frequency sketch: a group of series for each.
struct Keys {
  Keys(const Aggregate* totals, const Matrix& input) : counts(totals != nullptr && totals->op == Aggregator::Count) {
    Groups groups(totals != nullptr ? totals->grouping : Grouping{});
    for (std::size_t row = 0; row < input.rows(); ++row) {
      key_of_row.push_back(totals != nullptr ? groups.find_or_add(input.labels[row]) : row);
    }
    labels = totals != nullptr ? groups.keys : input.labels;
    for (const Labels& key : labels) hashes.push_back(hash_of(key));
  }

  template <summary::Sketch S>
  S sketch(const Sized& sized, const Matrix& input, std::size_t step) const {
    std::vector<Weighted> items;
    for (std::size_t row = 0; row < input.rows(); ++row) {
      if (input.row(row).has(step))
        items.push_back({hashes[key_of_row[row]], counts ? 1 : input.row(row).values[step]});
    }
    S filled(sized.shape);
    filled.add(items);
    return filled;
  }

  bool counts;
  std::vector<std::size_t> key_of_row;
  std::vector<Labels> labels;
  std::vector<Hash> hashes;
};

template <summary::Sketch S>
Matrix read_totals(const Sized& sized, const Keys& keys, const Matrix& input) {
  Matrix result(keys.labels, input.steps(), Slack::None);
  for_each_step(input, [&](std::size_t step) {
    const S sketch = keys.sketch<S>(sized, input, step);
    for (std::size_t row = 0; row < input.rows(); ++row) {
      const std::size_t key = keys.key_of_row[row];
      if (input.row(row).has(step) && !result.row(key).has(step))
        result.row(key).values[step] = sketch.weight_of(keys.hashes[key]);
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
  const Aggregate counted{Aggregator::Count, inner};
  const Keys keys(&counted, input);
  const auto key = [&](std::size_t row, double /*value*/) { return keys.hashes[keys.key_of_row[row]]; };
  const auto read = [](const auto& filled) { return filled.distinct(); };
  return sketch.family == SketchFamily::Hll ? sketch_groups<summary::Hll>(sketch, outer, input, key, read)
                                            : sketch_groups<summary::Kmv>(sketch, outer, input, key, read);
}

Matrix estimate_totals(const Sized& sketch, const Aggregate& totals, const Matrix& input) {
  const Keys keys(&totals, input);
  require_sized_for(sketch, keys.labels.size());
  return sketch.family == SketchFamily::CountMin ? read_totals<summary::CountMin>(sketch, keys, input)
                                                 : read_totals<summary::CountSketch>(sketch, keys, input);
}

Matrix estimate_heaviest(const Sized& sketch, double how_many, const Aggregate* totals, const Matrix& input) {
  const auto places = static_cast<std::size_t>(how_many);
  const Keys keys(totals, input);
  boost::unordered_flat_map<Hash, std::size_t> key_with;
  for (std::size_t key = 0; key < keys.hashes.size(); ++key) key_with[keys.hashes[key]] = key;
  Matrix result(keys.labels, input.steps(), Slack::None);
  for_each_step(input, [&](std::size_t step) {
    const auto top = keys.sketch<summary::CountMinHeap>(sketch, input, step).top(places);
    // With no heavy keys the sketch has too few candidates, though the exact answer fills its places.
    std::vector<bool> present(keys.hashes.size());
    for (std::size_t row = 0; row < input.rows(); ++row) {
      if (input.row(row).has(step)) present[keys.key_of_row[row]] = true;
    }
    if (top.size() < places && std::cmp_less(top.size(), std::ranges::count(present, true))) {
      fail(ErrorCode::Undecided, "too few series stand out for a sketch to rank them");
    }
    for (const auto [hash, weight] : top) result.row(key_with.at(hash)).values[step] = weight;
  });
  return result;
}

}  // namespace precis::promql
