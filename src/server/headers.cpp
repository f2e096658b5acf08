#include "server/headers.h"

#include <absl/strings/ascii.h>
#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"

namespace precis::server {

Mode mode_of(const http::Request& request) {
  const std::string name = absl::AsciiStrToLower(request.headers.get(kModeHeader));
  const auto* const found = std::ranges::find(sql::kModeNames, name.empty() ? "auto" : name);
  if (found == sql::kModeNames.end()) {
    fail(ErrorCode::InvalidArgument,
         fmt::format("{} must be auto, raw or strict, not '{}'", kModeHeader, http::printable(name)));
  }
  return static_cast<Mode>(found - sql::kModeNames.begin());
}

void describe_answer(http::Response& response, std::string_view execution, std::int64_t reused, std::int64_t built,
                     std::string_view accuracy) {
  response.headers.add(kExecutionHeader, execution);
  response.headers.add("X-Precis-Pieces", fmt::format("reused={}, built={}", reused, built));
  response.headers.add(kAccuracyHeader, accuracy);
}

}  // namespace precis::server
