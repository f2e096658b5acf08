#include "metrics/series_store.h"

#include <algorithm>

namespace precis::metrics {
namespace {

FeedId next_id() {
  static std::atomic<FeedId> last = 0;
  return ++last;
}

}  // namespace

SeriesStore::SeriesStore(promql::Matchers matchers, Meters& meters)
    : meters_(meters),
      id_(next_id()),
      matchers_(std::move(matchers)),
      sample_memory_(meters, Holding::Samples),
      series_memory_(meters, Holding::Series),
      series_count_(meters.series) {
  measure_table();
}

promql::Matchers SeriesStore::beyond(promql::Matchers narrower) const {
  std::erase_if(narrower, [&](const promql::Matcher& matcher) { return std::ranges::contains(matchers_, matcher); });
  return narrower;
}

void SeriesStore::add_dependent(std::weak_ptr<Derived> state) {
  const std::scoped_lock lock(dependents_mutex_);
  std::erase_if(dependents_, [](const auto& dependent) { return dependent.expired(); });
  dependents_.push_back(std::move(state));
}

void SeriesStore::notify(const Change& change) {
  std::unique_lock lock(dependents_mutex_);
  const std::vector<std::weak_ptr<Derived>> dependents = dependents_;
  lock.unlock();
  for (const auto& dependent : dependents) {
    if (const auto state = dependent.lock()) state->invalidate(change);
  }
}

SeriesTable::Size SeriesStore::measure_table() {
  constexpr std::size_t kFixedBytes = 3000;
  const SeriesTable::Size size = table_.size();
  sample_memory_.set(size.sample_bytes);
  series_memory_.set(size.other_bytes + kFixedBytes);
  series_count_.set(table_.order().size());
  return size;
}

}  // namespace precis::metrics
