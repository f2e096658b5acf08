#pragma once

#include "postgres/backend.h"
#include "postgres/wire.h"

namespace precis::postgres {

// Answers the simple and extended queries of a client that has logged in, until it says goodbye. `idle` is told
// whether it waits for the client's next request.
void converse(Wire& wire, Backend& backend, const std::function<void(bool)>& idle);

}  // namespace precis::postgres
