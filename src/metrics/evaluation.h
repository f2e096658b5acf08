#pragma once

#include <optional>
#include <string>

#include "metrics/derived_store.h"
#include "metrics/planned.h"
#include "metrics/watch.h"
#include "promql/order.h"

namespace precis::metrics {

// The samples for one selector of a request.
struct Operand {
  std::shared_ptr<SeriesStore> store;
  Interval span;
  planner::Volume volume;  // Of its own series.
};

// Runs one request over samples that are up to date, with the panes and kept steps of its plan.
struct Evaluation {
  const CompiledQuery& query;
  const Planned& planned;
  Times times;
  std::vector<Operand> operands;
  DerivedStore& derived;
  Instant state_until;  // How long to keep what only its next evaluation reads.
  std::atomic<promql::Order>& order;
  const planner::Deployment& deployment;
  const Sighting& sighting;
  const Settings& settings;
  Meters& meters;
  const Cancellation& cancellation;

  // Fails where the query has to be forwarded.
  Answer answer(http::Encoding encoding) const;
  // Only builds the state that such a request would use.
  void prepare(http::Encoding encoding) const;
};

}  // namespace precis::metrics
