#include "summary/sorted_values.h"

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>

namespace precis::summary {
namespace {

using Keys = std::span<const std::uint64_t>;

// The key at `index` of all the runs together. Each round cuts every run at a pivot from the middle of the longest.
std::uint64_t select(std::vector<Keys> runs, std::size_t index) {
  std::vector<Keys> equal(runs.size());
  for (;;) {
    const Keys longest = std::ranges::max(runs, {}, &Keys::size);
    const std::uint64_t pivot = longest[longest.size() / 2];
    std::size_t below = 0;
    std::size_t through = 0;
    for (std::size_t run = 0; run < runs.size(); ++run) {
      equal[run] = std::ranges::equal_range(runs[run], pivot);
      below += static_cast<std::size_t>(equal[run].begin() - runs[run].begin());
      through += static_cast<std::size_t>(equal[run].end() - runs[run].begin());
    }
    if (below <= index && index < through) return pivot;
    for (std::size_t run = 0; run < runs.size(); ++run) {
      runs[run] = index < below ? Keys(runs[run].begin(), equal[run].begin()) : Keys(equal[run].end(), runs[run].end());
    }
    std::erase_if(runs, [](Keys run) { return run.empty(); });
    if (index >= through) index -= through;
  }
}

}  // namespace

double quantile_of_keys(double rank, std::span<std::uint64_t> keys) {
  return interpolate_quantile(rank, keys.size(), [&](std::size_t index) {
    hwy::VQSelect(keys.data(), keys.size(), index, hwy::SortAscending());
    const std::uint64_t next = index + 1 < keys.size() ? std::ranges::min(keys.subspan(index + 1)) : keys[index];
    return std::pair(from_sort_key(keys[index]), from_sort_key(next));
  });
}

void SortedValues::add(Samples batch) {
  if (batch.empty()) return;
  auto keys = std::make_shared_for_overwrite<std::uint64_t[]>(batch.size());
  std::ranges::transform(batch, keys.get(), sort_key, &Sample::value);
  hwy::VQSort(keys.get(), batch.size(), hwy::SortAscending());
  runs_.push_back({std::move(keys), batch.size()});
  count_ += batch.size();
  own_bytes_ += batch.size() * sizeof(std::uint64_t);
}

void SortedValues::merge(const SortedValues& later) {
  runs_.append_range(later.runs_);
  count_ += later.count_;
}

double SortedValues::quantile(double rank) const {
  return interpolate_quantile(rank, count_, [this](std::size_t index) { return neighbours(index); });
}

std::pair<double, double> SortedValues::neighbours(std::size_t index) const {
  std::vector<Keys> runs;
  runs.reserve(runs_.size());
  for (const Run& run : runs_) runs.emplace_back(run.keys.get(), run.size);
  const std::uint64_t key = select(runs, index);

  std::size_t through = 0;
  std::uint64_t next = ~0ULL;
  for (const Keys run : runs) {
    const auto after = std::ranges::upper_bound(run, key);
    through += static_cast<std::size_t>(after - run.begin());
    if (after != run.end()) next = std::min(next, *after);
  }
  const bool repeats = through > index + 1 || through == count_;
  return {from_sort_key(key), from_sort_key(repeats ? key : next)};
}

}  // namespace precis::summary
