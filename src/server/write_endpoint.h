#pragma once

#include "metrics/backend.h"

namespace precis::server {

// Takes a remote write, 1.0 or 2.0, that a trusted client has posted.
http::Response take_remote_write(http::Request& request, metrics::Backend& backend);

}  // namespace precis::server
