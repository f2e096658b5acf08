#pragma once

#include "server/endpoint.h"
#include "standalone/service.h"

namespace precis::server {

// Those that list series, label names and label values, as dashboard variables do, where there is no upstream.
Endpoints listing_endpoints(standalone::Service& service);

}  // namespace precis::server
