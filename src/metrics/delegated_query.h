#pragma once

#include <mutex>

#include "metrics/delegated_steps.h"
#include "metrics/derived.h"
#include "metrics/rhythm.h"
#include "metrics/watch.h"

namespace precis::metrics {

// One identity's range query on one grid, whose missing steps the upstream computes.
class DelegatedQuery final : public Derived {
 public:
  // `lead` is how far past its time a step may read. The request's times give the grid.
  DelegatedQuery(QueryRequest request, Millis lead, const Profile& profile, std::size_t bytes_limit, Meters& meters);

  // Every call below but `audit` needs this lock. Whoever holds it asks the upstream for all who wait.
  std::timed_mutex mutex;

  // Makes the steps true of the upstream at `not_before` or later.
  Pieces refresh(const Upstream& upstream, Times times, const Sighting& sighting, Instant not_before,
                 const Cancellation& cancellation);
  void prepare(Times times, http::Encoding encoding);
  Answer answer(Times times, Pieces pieces, http::Encoding encoding);

  // Asks again for the next part of the sealed steps, and drops them all if it has changed.
  void audit(const Upstream& upstream, const Cancellation& cancellation);

  // It follows no feed.
  void invalidate(const Change& /*change*/) override {}

  Rhythm rhythm;
  Clock::duration run_time{};  // Of the last refresh that asked for a part.
  Instant audit_due;
  int failures = 0;
  Error failure{};
  Instant paused_until;

 private:
  // The newest steps, which hold for as long as the request for them is fresh.
  struct Open {
    Interval steps;
    Instant began;
    bool suits_any_end = false;
  };

  enum class Extent : std::uint8_t { WholeRange, Part };

  http::Response ask(const Upstream& upstream, Interval steps, Extent extent, const Cancellation& cancellation) const;
  bool fetch(const Upstream& upstream, Interval steps, Interval wanted, const Sighting& sighting,
             const Cancellation& cancellation);
  void acknowledge(const Sighting& sighting);
  void drop_unreached(Interval wanted);
  void drop(Interval steps);
  std::int64_t last_step_before(Time time) const { return grid_.numbers_within({0, time - lead_ - 1}).to; }
  void measure() { memory.set(sizeof *this + (2 * request_.query.size()) + steps_.bytes()); }

  const QueryRequest request_;
  const promql::Grid grid_;
  const Millis lead_;
  const std::optional<VictoriaFlags> victoria_;
  const std::size_t bytes_limit_;
  Meters& meters_;

  DelegatedSteps steps_;
  IntervalSet sealed_;
  Open open_;
  http::Headers cors_headers_;
  std::uint64_t history_epoch_ = 0;
  std::uint64_t out_of_order_epoch_ = 0;
  Time newest_ = kEarliest;
  std::int64_t audited_to_ = kEarliest;
  IntervalSet reached_;
  Instant period_began_ = Clock::now();
};

}  // namespace precis::metrics
