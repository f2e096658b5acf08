#pragma once

#include <string>

#include "planner/workload.h"

namespace precis::server {

// Fails on a file that cannot be read or is malformed. The caller adds the path, with `from_workload`.
planner::Workload read_workload_file(const std::string& path);

// Names the workload's file in any failure of the work. A fault in the file is not wrong usage.
template <class Work>
auto from_workload(const std::string& path, Work work) try {
  return work();
} catch (const Failure& failure) {
  fail(ErrorCode::Unavailable, (path.empty() ? "" : path + ": ") + failure.what());
}

}  // namespace precis::server
