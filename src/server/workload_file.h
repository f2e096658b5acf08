#pragma once

#include <string>

#include "planner/workload.h"

namespace precis::server {

// Fails on a file that cannot be read or is malformed. The caller adds the path to the message.
planner::Workload read_workload_file(const std::string& path);

}  // namespace precis::server
