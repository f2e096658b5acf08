#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// Writes the parts of /precis/metrics, in Prometheus's text format.
namespace precis::server {

using LabelledValues = std::vector<std::pair<std::string_view, std::uint64_t>>;

// The name gets the prefix `precis_`. It is a counter if it ends in `_total`.
std::string single_metric(std::string_view name, std::string_view help, std::uint64_t value);
std::string metric_by_label(std::string_view name, std::string_view help, std::string_view label,
                            const LabelledValues& values);

template <class Names, class Values>
LabelledValues labelled(const Names& names, const Values& values) {
  LabelledValues pairs;
  for (std::size_t index = 0; index < names.size(); ++index) pairs.emplace_back(names[index], values[index]);
  return pairs;
}

}  // namespace precis::server
