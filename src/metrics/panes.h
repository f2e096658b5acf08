#pragma once

#include <memory>
#include <optional>

#include "metrics/request.h"
#include "metrics/series_store.h"
#include "planner/choice.h"
#include "promql/window_call.h"

namespace precis::metrics {

// Summaries of one form for every series of a feed, or every group of them, a column for each slice of time. Pane k of
// width w holds the samples after k*w up to (k+1)*w. Coarser panes may stand above finer ones, so that a window takes
// O(log n) merges.
class Panes : public Derived {
 public:
  static std::shared_ptr<Panes> create(const planner::Choice& choice, Meters& meters);
  // Choices with one key can use the same panes.
  static std::string key_of(const planner::Choice& choice);

  // The caller holds the feed's lock for as long as it uses a result.
  struct Reader {
    SeriesStore& feed;
    int levels;
    Instant until;  // The panes that it reads, and all later ones, stay until then.
    Pieces& pieces;
  };

  // The call for these series of the feed, from panes by series. Builds and repairs the panes that it needs; the edges
  // of each window come from raw samples.
  virtual promql::Rows evaluate(const Reader& reader, std::vector<Slot> slots, const promql::WindowCall& call) = 0;
  // The same merged across the series of each group, from panes by these groups or finer ones. Each of the panes'
  // groups must lie wholly inside `slots` or outside.
  virtual promql::Matrix evaluate_groups(const Reader& reader, const std::vector<Slot>& slots,
                                         const promql::WindowCall& call, const promql::Grouping& grouping) = 0;

  // For a window that a request is expected to come close to: summarises all of it but the
  // last seconds at each end, so that the request has nothing to merge.
  virtual void expect(const Reader& reader, Interval window) = 0;

  // Builds or repairs the finest panes that lie wholly within `span`, and keeps all panes until they are invalidated.
  virtual void summarize(SeriesStore& feed, Interval span) = 0;

  // Both need the feed's lock. Only new panes load, and they keep what they loaded until then.
  virtual void save(ArchiveWriter& archive) = 0;
  virtual void load(ArchiveReader& archive, const SeriesTable& table, Instant until) = 0;

  const planner::Choice choice;

 protected:
  Panes(planner::Choice chosen, Meters& meters) : Derived(meters, Holding::Panes), choice(std::move(chosen)) {}
};

}  // namespace precis::metrics
