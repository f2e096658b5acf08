#pragma once

#include <mutex>

#include "metrics/delegated_reads.h"
#include "metrics/delegated_steps.h"
#include "metrics/derived.h"
#include "metrics/rhythm.h"
#include "metrics/watch.h"
#include "promql/claim.h"

namespace precis::metrics {

// One identity's range query on one grid, whose missing steps the upstream computes.
class DelegatedQuery final : public Derived {
 public:
  // For a query that precis finishes itself, from a read that it may share.
  struct Sharing {
    promql::metricsql::Recipe recipe;
    std::shared_ptr<DelegatedReads> reads;
  };

  // `lead` is how far past its time a step may read. The request's times give the grid.
  DelegatedQuery(QueryRequest request, Millis lead, std::optional<Sharing> sharing, const Profile& profile,
                 const Settings& settings, Meters& meters);

  // As it was first asked.
  const QueryRequest& request() const { return request_; }

  // Every call below but `audit` and `invalidate` needs this lock. Whoever holds it asks the upstream for all who wait.
  std::timed_mutex mutex;

  // Makes the steps true of the upstream at `not_before` or later.
  Pieces refresh(const Upstream& upstream, Times times, const Sighting& sighting, Instant not_before,
                 const Cancellation& cancellation);
  void prepare(Times times, http::Encoding encoding);
  Answer answer(Times times, Pieces pieces, http::Encoding encoding);

  // Asks again for the next part of the sealed steps, and drops them all if it has changed.
  void audit(const Upstream& upstream, const Cancellation& cancellation);

  // It follows no feed, so only a user's word comes this way.
  void invalidate(const Change& change) override;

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

  // What one refresh is given.
  struct Errand {
    const Upstream& upstream;
    Interval wanted;
    const Sighting& sighting;
    Instant not_before;
    const Cancellation& cancellation;

    Extent extent_of(Interval steps) const { return steps == wanted ? Extent::WholeRange : Extent::Part; }
  };
  struct Piece {
    Moment moment;
    QueryReply reply{};
    http::Headers cors_headers{};
    promql::metricsql::Layouts layouts{};
    std::optional<promql::Claim> parsed{};
  };
  struct Layout {
    std::vector<double> bounds;
    Interval seen;
  };

  http::Response ask(const Upstream& upstream, const std::string& query, Interval steps, Extent extent,
                     const Cancellation& cancellation) const;
  void read(const Errand& errand, const std::string& query, Interval asked, Piece& piece) const;
  void compose(const Errand& errand, Interval asked, Piece& piece) const;
  Piece compute(const Errand& errand, Interval asked) const;
  bool fetch(const Errand& errand, Interval steps);
  bool joins(const Piece& piece, Interval asked, Interval steps) const;
  void acknowledge(const Sighting& sighting);
  void drop_unreached(Interval wanted);
  void drop(Interval steps);
  std::int64_t last_step_before(Time time) const { return grid_.numbers_within({0, time - lead_ - 1}).to; }
  void measure();

  const QueryRequest request_;
  const promql::Grid grid_;
  const Millis lead_;
  const std::optional<VictoriaFlags> victoria_;
  const std::optional<Sharing> sharing_;
  const Settings& settings_;
  Meters& meters_;

  DelegatedSteps steps_;
  std::map<promql::metricsql::Layouts::key_type, Layout> layouts_;  // Of the histograms behind those steps.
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
