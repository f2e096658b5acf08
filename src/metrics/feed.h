#pragma once

#include <memory>
#include <mutex>
#include <shared_mutex>

#include "metrics/coverage.h"
#include "metrics/derived.h"
#include "metrics/leases.h"
#include "metrics/tail_read.h"
#include "metrics/watch.h"
#include "planner/deployment.h"

namespace precis::metrics {

// Follows the samples of one selector for one identity, and tells derived state of each change to them.
class Feed {
 public:
  // Thrown by `require`. The caller gives up its locks, calls `load` and starts again.
  struct NotInMemory {
    Feed* feed;
    Interval span;
  };

  Feed(promql::Matchers matchers, RemoteReader& reader, const Settings& settings, Meters& meters);

  FeedId id() const { return id_; }
  const promql::Matchers& matchers() const { return matchers_; }
  // Those that the feed has not applied already.
  promql::Matchers beyond(promql::Matchers narrower) const;
  void add_dependent(std::weak_ptr<Derived> state);

  // Makes what the feed knows of `span` true of the upstream at `not_before` or later, reading whatever is in doubt.
  // Callers share one read. Returns when the oldest read behind the span began.
  Instant refresh(Interval span, Instant not_before, const Sighting& sighting, const Cancellation& cancellation);
  // Reads sealed samples again that were dropped from memory.
  void load(Interval span, const Sighting& sighting, const Cancellation& cancellation);

  struct Outlook {
    planner::Volume volume;
    bool knows_start = false;
    bool current = false;
    double refresh_cost = 0;
  };
  // What `refresh` would do. `assumed` stands in until the volume has been measured.
  Outlook outlook(Interval span, Instant not_before, planner::Volume assumed,
                  const planner::OperationCosts& costs) const;
  // Unset before the first read.
  std::optional<planner::Volume> measured_volume() const;

  // The next three need this lock to be held.
  [[nodiscard]] std::shared_lock<std::shared_timed_mutex> lock() const { return std::shared_lock(data_mutex_); }
  const SeriesTable& table() const { return table_; }
  planner::Volume volume() const { return volume_.value_or(planner::Volume{}); }
  void require(Interval span);

  // Asks to keep what is known of `span` until then.
  void want(Interval span, Instant until);
  // Asks to keep its raw samples in memory too. Other sealed ones go, and derived state outlives them.
  void hold(Interval span, Instant until);
  // Forgets whatever is no longer wanted. Says whether anything still is.
  bool sweep();
  // Drops the sealed samples even if they are held.
  void release_history();
  // For samples that turned out to be corrupt, or that the user no longer trusts.
  void forget(Interval span = kAllTime);

  bool holds_history() const;

  std::atomic<Instant> used_at = Clock::now();
  std::atomic<Instant> history_used_at = Clock::now();
  std::atomic<Instant> asked_by_name_at = Instant::min();  // For its own selector, not for a narrower one.

 private:
  bool has_seen(const Sighting& sighting) const;
  void acknowledge(const Sighting& sighting, const Cancellation& cancellation);
  bool follows_into(Interval doubtful) const;
  void read_plainly(Interval span, const Sighting& sighting, const Cancellation& cancellation);
  bool read_tail(Interval doubtful, const Sighting& sighting, const Cancellation& cancellation);
  void apply(Interval span, std::vector<Fetched> fetched, Instant began, const Sighting& sighting,
             const Cancellation& cancellation);
  Interval history() const;
  void release(Interval span);
  void drop(Interval span);
  void notify(const Change& change);
  void measure();

  const FeedId id_;
  const promql::Matchers matchers_;
  RemoteReader& reader_;
  const Settings& settings_;
  Meters& meters_;

  // Whoever changes the feed holds this throughout, and may read its state freely.
  std::timed_mutex changing_;
  TailReader tail_reader_;
  std::optional<double> settled_appends_;  // As seen before the last read of the followed span.
  Time newest_ = kEarliest;                // As of the last sighting that was acknowledged.

  // Held exclusively only to put a finished read in place, so evaluations never wait for the upstream.
  mutable std::shared_timed_mutex data_mutex_;
  SeriesTable table_;
  Coverage coverage_;
  std::optional<planner::Volume> volume_;
  std::uint64_t history_epoch_ = 0;
  std::uint64_t out_of_order_epoch_ = 0;

  std::mutex registry_mutex_;
  std::vector<std::weak_ptr<Derived>> dependents_;
  Leases wanted_;
  Leases held_;

  Share sample_memory_;
  Share series_memory_;
  Share series_count_;
};

}  // namespace precis::metrics
