#include "server/workload_file.h"

#include <fstream>
#include <system_error>

namespace precis::server {

planner::Workload read_workload_file(const std::string& path) {
  constexpr std::size_t kBytesLimit = 64 << 20;
  // Read piece by piece, so that a pipe works too.
  std::ifstream file(path, std::ios::binary);
  std::string text;
  for (std::string piece(1 << 16, '\0'); file && text.size() <= kBytesLimit;) {
    file.read(piece.data(), std::ssize(piece));
    text.append(piece, 0, static_cast<std::size_t>(file.gcount()));
  }
  if (text.size() > kBytesLimit) fail(ErrorCode::TooLarge, "it is larger than 64 MiB");
  if (!file.eof()) fail(ErrorCode::Unavailable, std::generic_category().message(errno));
  return value_or_fail(planner::parse_workload(text));
}

}  // namespace precis::server
