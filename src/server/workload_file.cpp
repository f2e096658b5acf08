#include "server/workload_file.h"

#include <fstream>

#include "base/whole_text.h"

namespace precis::server {

planner::Workload read_workload_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  return value_or_fail(planner::parse_workload(whole_text(file)));
}

}  // namespace precis::server
