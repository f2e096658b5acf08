#pragma once

#include <functional>
#include <string_view>

#include "base/time.h"
#include "sql/execution.h"

namespace precis::postgres {

// Told of each statement that has read a table or has failed, on its connection's thread. After a failure there is no
// execution.
using Witness = std::function<void(std::string_view user, std::string_view statement, sql::Mode mode,
                                   const sql::Execution* execution, Instant began)>;

}  // namespace precis::postgres
