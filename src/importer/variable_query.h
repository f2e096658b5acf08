#pragma once

#include "base/error.h"
#include "importer/import.h"

namespace precis::importer {

// What Grafana would list for a variable with this query, such as label_values(up, job), its regex and its sort order.
// An error is one of the query. Fails with Unavailable if the upstream cannot be reached or refuses the caller.
Result<std::vector<std::string>> ask_for_choices(const std::string& query, const std::string& regex,
                                                 const std::string& order, const Options& options);

}  // namespace precis::importer
