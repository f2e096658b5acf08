#pragma once

#include <optional>
#include <string>

#include "metrics/route.h"

namespace precis::metrics {

// Runs one request over feeds that have been refreshed, with the panes and kept steps of its plan.
struct Evaluation {
  Tenant& tenant;
  const CompiledQuery& query;
  std::atomic<promql::Order>& order;
  const Route& route;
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
