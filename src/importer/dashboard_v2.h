#pragma once

#include "importer/document.h"

namespace precis::importer {

// A dashboard of Grafana's schema v2, as far as it concerns queries, in the classic schema.
boost::json::value as_classic_dashboard(Node dashboard);

}  // namespace precis::importer
