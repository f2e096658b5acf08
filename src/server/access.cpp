#include "server/access.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <openssl/crypto.h>
#include <re2/re2.h>

#include "base/file.h"

namespace precis::server {
namespace {

constexpr std::size_t kShortestToken = 16;
constexpr std::size_t kLongestToken = 4096;

bool is_forwarding_header(std::string_view name) {
  static const RE2 names("(?i)via|.*forwarded.*|.*(real|client|connecting)-ip");
  return RE2::FullMatch(name, names);
}

std::optional<std::string> what_is_not_local(const http::Request& request) {
  // Any other name may be a web page's own, pointed at this machine.
  static const RE2 loopback(R"((?i)(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?)");
  if (!request.from_loopback) return "the request comes from another machine";
  const std::string_view host = request.headers.get("Host");
  if (!host.empty() && !RE2::FullMatch(host, loopback)) return "the request's Host is not a loopback address";
  for (const auto& [name, value] : request.headers) {
    if (is_forwarding_header(name)) return "the request came through a proxy";
    if ((absl::EqualsIgnoreCase(name, "Origin") && value != fmt::format("http://{}", host)) ||
        (absl::EqualsIgnoreCase(name, "Sec-Fetch-Site") && value != "same-origin" && value != "none")) {
      return "the request comes from another site's web page";
    }
  }
  return std::nullopt;
}

}  // namespace

Access::Access(const std::string& token_file) {
  if (token_file.empty()) return;
  token_ = absl::StripAsciiWhitespace(File(token_file, O_RDONLY).read(0, 2 * kLongestToken));
  if (token_.size() < kShortestToken || token_.size() > kLongestToken) {
    fail(ErrorCode::InvalidArgument,
         fmt::format("{} must hold a token of {} to {} characters", token_file, kShortestToken, kLongestToken));
  }
}

Result<void> Access::check(const http::Request& request) const {
  constexpr std::string_view kScheme = "Bearer ";
  const std::string_view shown = request.headers.get("Authorization");
  if (!token_.empty() && absl::StartsWithIgnoreCase(shown, kScheme) && shown.size() == kScheme.size() + token_.size() &&
      CRYPTO_memcmp(shown.substr(kScheme.size()).data(), token_.data(), token_.size()) == 0) {
    return {};
  }
  const std::optional<std::string> reason = what_is_not_local(request);
  if (!reason) return {};
  return std::unexpected(
      Error{ErrorCode::Unsupported, *reason + ", so it needs 'Authorization: Bearer' with the token of --token-file"});
}

}  // namespace precis::server
