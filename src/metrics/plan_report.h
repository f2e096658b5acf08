#pragma once

#include <string>

#include "metrics/tenant.h"

namespace precis::metrics {

// The plan that is running for one identity's queries, as JSON.
std::string report_plan(Tenant& tenant);

}  // namespace precis::metrics
