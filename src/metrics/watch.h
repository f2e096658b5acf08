#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <set>

#include "metrics/meters.h"
#include "metrics/profile.h"
#include "metrics/settings.h"
#include "metrics/signals.h"

namespace precis::metrics {

// One look at the upstream.
struct Sighting {
  Instant began;
  std::shared_ptr<const Profile> profile;
  std::uint64_t profile_epoch = 0;  // Grows with each new profile.
  Time newest = kEarliest;          // Its newest sample's time.
  // Ordinary writes cannot change anything before this time any more.
  Time sealed_before = kEarliest;
  // Each grows when anything may have changed, or when the out-of-order window may have.
  std::uint64_t history_epoch = 0;
  std::uint64_t out_of_order_epoch = 1;
  // The number of samples ever appended, if no append was under way. While it stands still, nothing is new.
  std::optional<double> settled_appends{};
  bool is_watched = false;  // The upstream shows when old data changes. Otherwise there is only the user's word.
  std::optional<Signals> signals{};  // Unset also while a change that they showed may still be under way.
};

// Follows one identity's upstream for restarts, reloads, deletes, backfills, retention and out-of-order writes.
class Watch {
 public:
  Watch(const Upstream& upstream, const Settings& settings, Meters& meters)
      : upstream_(upstream), settings_(settings), meters_(meters) {}

  // A sighting that began at `not_before` or later. Callers share one look. Fails if precis cannot serve this upstream.
  std::shared_ptr<const Sighting> look(Instant not_before, const Cancellation& cancellation);

  // Null before the first look.
  std::shared_ptr<const Sighting> last() {
    const std::scoped_lock lock(mutex_);
    return sighting_;
  }

 private:
  std::shared_ptr<const Sighting> cached(Instant not_before);
  Sighting look_again(const Cancellation& cancellation);
  std::optional<Signals> read_signals(const Cancellation& cancellation);

  const Upstream& upstream_;
  const Settings& settings_;
  Meters& meters_;

  std::timed_mutex looking_;
  std::optional<Signals> signals_;
  std::optional<VictoriaFlags> victoria_flags_;  // Of the last look, even if it gave no signals.
  std::set<double> former_start_times_;
  Instant profiled_at_;
  Instant changed_at_;
  Instant unsettled_until_;

  std::mutex mutex_;  // Guards the rest, which changes only under `looking_` too.
  std::shared_ptr<const Sighting> sighting_;
  std::optional<Error> refusal_;
  Instant refused_until_;
  Clock::duration refusal_pause_{};
};

}  // namespace precis::metrics
