#pragma once

#include "http/message.h"

namespace precis::server {

// Every header that could make the upstream answer differently, in one spelling and order. Any header can name a
// tenant, so only a fixed list of harmless ones is left out.
http::Headers identity_of(const http::Headers& request_headers);

}  // namespace precis::server
