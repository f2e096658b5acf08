#pragma once

#include <string>

#include "http/client.h"
#include "planner/deployment.h"

// Measures operation costs by running the real code, and taking the difference between runs that vary in one thing.
namespace precis::metrics {

// Evaluating and merging, on generated series.
void calibrate_engine(planner::OperationCosts& costs);

// Querying and reading the upstream, on the last hours of a selector's series.
void calibrate_upstream(const http::Client& client, const std::string& selector, planner::OperationCosts& costs);

}  // namespace precis::metrics
