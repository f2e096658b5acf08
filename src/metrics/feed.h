#pragma once

#include "metrics/coverage.h"
#include "metrics/leases.h"
#include "metrics/push_stream.h"
#include "metrics/series_store.h"
#include "metrics/tail_read.h"
#include "metrics/watch.h"
#include "planner/deployment.h"

namespace precis::metrics {

// Follows the samples of one selector for one identity, and tells derived state of each change to them.
class Feed final : public SeriesStore {
 public:
  // Thrown by `require`. The caller gives up its locks, calls `load` and starts again.
  struct NotInMemory {
    Feed* feed;
    Interval span;
  };

  // Whether pushed samples may spare a read.
  enum class Pushes : std::uint8_t { Trust, Check };

  Feed(promql::Matchers matchers, RemoteReader& reader, const Settings& settings, Meters& meters);

  // Makes what the feed knows of `span` true of the upstream at `not_before` or later, reading whatever is in doubt.
  // Callers share one read. Returns when the oldest read behind the span began.
  Instant refresh(Interval span, Instant not_before, Pushes pushes, const Sighting& sighting,
                  const Cancellation& cancellation);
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

  // Takes the pushed samples that continue its series, which spares the reads that would have brought them.
  void extend(const WriteBatch& batch);

  void require(Interval span) override;

  // Asks to keep what is known of `span` until then.
  void want(Interval span, Instant until);
  // Asks to keep its raw samples in memory too. Other sealed ones go, and derived state outlives them.
  void hold(Interval span, Instant until);
  // Forgets whatever is no longer wanted. Says whether anything still is.
  bool sweep();
  // Drops the sealed samples even if they are held.
  void release_history();
  void forget(Interval span) override;

  bool holds_history() const;

  // The next two need the lock to be held. A feed is as a sighting says if it has acknowledged that very one's signs.
  bool is_as_of(const Sighting& sighting) const;
  void save(ArchiveWriter& archive) const;
  // For a new feed, where the upstream shows no change since the save but perhaps samples that came out of order.
  void restore(ArchiveReader& archive, const Sighting& sighting, bool took_out_of_order, Instant until);

  std::atomic<Instant> used_at = Clock::now();
  std::atomic<Instant> history_used_at = Clock::now();
  std::atomic<Instant> asked_by_name_at = Instant::min();  // For its own selector, not for a narrower one.

 private:
  bool has_seen(const Sighting& sighting) const;
  void acknowledge(const Sighting& sighting, const Cancellation& cancellation);
  std::optional<Instant> pushed_as_of(Interval span, Instant not_before, const Sighting& sighting);
  bool follows_into(Interval doubtful) const;
  void read_plainly(Interval span, const Sighting& sighting, const Cancellation& cancellation);
  bool read_tail(Interval doubtful, const Sighting& sighting, const Cancellation& cancellation);
  void apply(Interval span, std::vector<Fetched> fetched, Instant began, const Sighting& sighting,
             const Cancellation& cancellation);
  Interval history() const;
  void release(Interval span);
  void drop(Interval span);
  void measure();

  RemoteReader& reader_;
  const Settings& settings_;

  // Whoever changes the feed holds this throughout, and may read its state freely.
  std::timed_mutex changing_;
  TailReader tail_reader_;
  PushStream pushes_;
  std::optional<double> settled_appends_;  // As seen before the last read of the followed span.
  std::atomic<Time> newest_ = kEarliest;   // As of the last sighting that was acknowledged.

  // The data's lock is held exclusively only to put a finished read in place, so evaluations never wait for the
  // upstream.
  Coverage coverage_;
  std::uint64_t history_epoch_ = 0;
  std::uint64_t out_of_order_epoch_ = 0;

  std::mutex registry_mutex_;
  Leases wanted_;
  Leases held_;
};

}  // namespace precis::metrics
