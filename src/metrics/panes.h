#pragma once

#include <memory>
#include <optional>

#include "metrics/feed.h"
#include "metrics/request.h"
#include "planner/costs.h"
#include "promql/window_call.h"

namespace precis::metrics {

// Summaries of one family for every series of a feed, a column of them for each slice of time. Pane k of width w
// holds the samples after k*w up to (k+1)*w. Coarser panes stand above finer ones, so a window takes O(log n) merges.
class Panes : public Derived {
 public:
  static std::shared_ptr<Panes> create(planner::Paning paning, Meters& meters);

  // The call for these series of the feed, whose lock the caller holds while it uses the rows. Builds and repairs
  // the panes that it needs; the edges of each window come from raw samples.
  virtual promql::Rows evaluate(Feed& feed, std::vector<Slot> slots, const promql::WindowCall& call,
                                Pieces& pieces) = 0;

  // For a window that a request is expected to come close to: summarises all of it but the
  // last seconds at each end, so that the request has nothing to merge.
  virtual void expect(Feed& feed, Interval window) = 0;

 protected:
  using Derived::Derived;
};

}  // namespace precis::metrics
