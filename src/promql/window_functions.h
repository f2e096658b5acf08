#pragma once

#include "promql/order.h"
#include "promql/window_call.h"

namespace precis::promql {

Slack slack_of(const WindowCall& call, Order order);

// Evaluates the call for one series, from its samples in all the windows.
void evaluate_windows(const WindowCall& call, Order order, Samples samples, Row out);

// The same for samples that have slack, as a subquery's may. `slack` has an entry for each sample.
void evaluate_windows(const WindowCall& call, Order order, Samples samples, std::span<const double> slack, Row out);

}  // namespace precis::promql
