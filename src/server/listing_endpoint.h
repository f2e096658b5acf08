#pragma once

#include <optional>

#include "standalone/service.h"

namespace precis::server {

// The JSON for a request that lists series, label names or label values, as dashboard variables do. Nothing for any
// other path. Fails on a malformed parameter.
std::optional<std::string> list_kept(const http::Request& request, standalone::Service& service,
                                     const Cancellation& cancellation);

}  // namespace precis::server
