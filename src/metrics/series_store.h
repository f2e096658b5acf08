#pragma once

#include <memory>
#include <mutex>
#include <shared_mutex>

#include "metrics/derived.h"

namespace precis::metrics {

// The series of one selector, and the state that is derived from them. A subclass brings the samples.
class SeriesStore {
 public:
  SeriesStore(promql::Matchers matchers, Meters& meters);
  virtual ~SeriesStore() = default;

  FeedId id() const { return id_; }
  const promql::Matchers& matchers() const { return matchers_; }
  // Those that the store has not applied already.
  promql::Matchers beyond(promql::Matchers narrower) const;
  void add_dependent(std::weak_ptr<Derived> state);

  // The next three need this lock to be held.
  [[nodiscard]] std::shared_lock<std::shared_timed_mutex> lock() const { return std::shared_lock(data_mutex_); }
  const SeriesTable& table() const { return table_; }
  planner::Volume volume() const { return volume_.value_or(planner::Volume{}); }
  // Throws unless the raw samples of `span` are in memory.
  virtual void require(Interval span) = 0;

  // For samples that turned out to be corrupt or that the user no longer trusts, if they can be had again.
  virtual void forget(Interval /*span*/) {}

 protected:
  void notify(const Change& change);
  // Brings the meters up to date.
  SeriesTable::Size measure_table();

  Meters& meters_;
  mutable std::shared_timed_mutex data_mutex_;
  SeriesTable table_;
  std::optional<planner::Volume> volume_;

 private:
  const FeedId id_;
  const promql::Matchers matchers_;

  std::mutex dependents_mutex_;
  std::vector<std::weak_ptr<Derived>> dependents_;

  Share sample_memory_;
  Share series_memory_;
  Share series_count_;
};

}  // namespace precis::metrics
