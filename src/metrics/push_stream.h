#pragma once

#include <atomic>
#include <optional>

#include "metrics/derived.h"
#include "metrics/watch.h"
#include "metrics/write_request.h"

namespace precis::metrics {

// Lets remote writes stand in for the rereads of a feed. They cannot prove that they are complete, so they count only
// while each sample is the next one of a series that a read has found. Anything else calls for another read.
// The feed's turn to change must be held, except for `doubt`.
class PushStream {
 public:
  static bool concerns(const WriteBatch& batch, const promql::Matchers& matchers);

  // A read of the whole followed span began then.
  void note_read(Instant began, const Sighting& sighting);
  void doubt() { doubted_at_ = Clock::now(); }
  bool is_live() const;
  // Later samples may rest on pushes alone, so the next read must begin before this.
  Time read_until = kLatest;

  std::vector<SeriesChange> extend(SeriesTable& table, const promql::Matchers& matchers, Interval followed,
                                   const WriteBatch& batch);
  // Until when no series is due a sample that it lacks. Nothing if it is time for a read.
  std::optional<Time> complete_until(const SeriesTable& table, Interval followed);

 private:
  std::optional<Slot> slot_of(const SeriesTable& table, const promql::Matchers& matchers, std::string_view label_bytes);
  Interval continue_series(StoredSeries& series, Samples samples, Interval followed);

  std::shared_ptr<const Profile> profile_;
  Instant read_at_ = Instant::min();
  Time newest_at_read_ = kEarliest;
  Instant pushed_at_ = Instant::min();
  std::atomic<Instant> doubted_at_ = Instant::min();
  std::optional<Time> complete_until_;  // Unset after any change.
};

}  // namespace precis::metrics
