#include "planner/facts.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <ranges>

namespace precis::planner {

std::optional<double> Source::groups(const Keys& keys) const {
  const bool known = std::ranges::all_of(keys, [&](const std::string& key) { return distinct.contains(key); });
  return known ? std::optional(likely_groups(keys)) : std::nullopt;
}

double Source::likely_groups(const Keys& keys) const {
  constexpr double kUsualValues = 10;
  constexpr double kMostGroups = 1e18;
  double product = 1;
  for (const std::string& key : keys) {
    const auto found = distinct.find(key);
    product = std::min(product * (found == distinct.end() ? kUsualValues : found->second), kMostGroups);
  }
  return product;
}

double Source::share(const std::vector<Condition>& filter) const {
  double left = 1;
  for (const Condition& condition : filter) {
    if (condition.is_equality) left /= groups({condition.key}).value_or(1);
  }
  return left;
}

std::string Scan::name() const {
  if (filter.empty()) return source;
  return source + '{' + absl::StrJoin(filter | std::views::transform(&Condition::text), ", ") + '}';
}

const Source& Facts::source(std::string_view name) const {
  static const Source usual;
  const auto found = sources.find(name);
  return found == sources.end() ? usual : found->second;
}

bool Facts::knows_size(const Scan& scan) const {
  return !is_live || measured.contains(scan) || source(scan.source).declares_series;
}

Volume Facts::volume(const Scan& scan) const {
  if (const auto found = measured.find(scan); found != measured.end()) return found->second;
  const Source& whole = source(scan.source);
  Volume part = whole.volume;
  part.series = std::max(part.series * whole.share(scan.filter), 1.0);
  // A guess above the size of a wider scan would make reading that one look like a gain.
  for (auto known = measured.lower_bound({scan.source}); known != measured.end(); ++known) {
    const auto& [wider, volume] = *known;
    if (wider.source != scan.source) break;
    if (wider.filter.size() < scan.filter.size() && std::ranges::includes(scan.filter, wider.filter)) {
      part.series = std::min(part.series, std::max(volume.series, 1.0));
    }
  }
  return part;
}

}  // namespace precis::planner
