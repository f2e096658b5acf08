#pragma once

#include <boost/unordered/unordered_flat_map.hpp>

#include <vector>

#include "promql/ast.h"

namespace precis::promql {

// Sorts series into groups by some of their labels. Groups are numbered in order of first appearance.
class Groups {
 public:
  explicit Groups(Grouping grouping) : grouping_(std::move(grouping)) {}

  // The number of the group that these labels belong to.
  std::size_t find_or_add(const Labels& labels) {
    key_.clear();
    if (grouping_.kind == Grouping::Kind::Except || !grouping_.names.empty()) {
      for (const auto [name, value] : labels) {
        if (grouping_.keeps(name)) key_.append(name, value);
      }
    }
    const auto [entry, is_new] = numbers_.try_emplace(key_, keys.size());
    if (is_new) {
      keys.push_back(key_);
      members.emplace_back();
    }
    return entry->second;
  }

  void add(const Labels& labels, std::size_t row) { members[find_or_add(labels)].push_back(row); }

  void add_all(const std::vector<Labels>& rows) {
    for (std::size_t row = 0; row < rows.size(); ++row) add(rows[row], row);
  }

  std::vector<Labels> keys;
  std::vector<std::vector<std::size_t>> members;

 private:
  Grouping grouping_;
  boost::unordered_flat_map<Labels, std::size_t> numbers_;
  Labels key_;
};

}  // namespace precis::promql
