#include "server/access.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <openssl/crypto.h>
#include <re2/re2.h>

#include <algorithm>

#include "base/file.h"

namespace precis::server {
namespace {

constexpr std::size_t kShortestToken = 16;
constexpr std::size_t kLongestToken = 4096;

bool is_same(const std::shared_ptr<const std::string>& token, std::string_view shown) {
  return token && shown.size() == token->size() && CRYPTO_memcmp(shown.data(), token->data(), shown.size()) == 0;
}

std::string_view bearer_of(const http::Request& request) {
  constexpr std::string_view kScheme = "Bearer ";
  const std::string_view shown = request.headers.get("Authorization");
  return absl::StartsWithIgnoreCase(shown, kScheme) ? shown.substr(kScheme.size()) : std::string_view();
}

bool is_forwarding_header(std::string_view name) {
  static const RE2 names("(?i)via|.*forwarded.*|.*(real|client|connecting)-ip");
  return RE2::FullMatch(name, names);
}

std::optional<std::string> what_is_not_local(const http::Request& request, std::string_view scheme) {
  // Any other name may be a web page's own, pointed at this machine.
  static const RE2 loopback(R"((?i)(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?)");
  if (!request.from_loopback) return "the request comes from another machine";
  // As it comes, nginx gives no other sign: it sets Host to the loopback address, and adds no header.
  if (request.is_http_1_0) return "the request is in HTTP/1.0, as a proxy's is";
  const std::string_view host = request.headers.get("Host");
  if (!host.empty() && !RE2::FullMatch(host, loopback)) return "the request's Host is not a loopback address";
  for (const auto& [name, value] : request.headers) {
    if (is_forwarding_header(name)) return "the request came through a proxy";
    if ((absl::EqualsIgnoreCase(name, "Origin") && value != fmt::format("{}://{}", scheme, host)) ||
        (absl::EqualsIgnoreCase(name, "Sec-Fetch-Site") && value != "same-origin" && value != "none")) {
      return "the request comes from another site's web page";
    }
  }
  return std::nullopt;
}

}  // namespace

Access::Access(std::string token_file, std::string scheme)
    : token_file_(std::move(token_file)), scheme_(std::move(scheme)) {
  if (has_token()) reload();
}

void Access::reload() {
  const std::string text = File(token_file_, O_RDONLY).read(0, 2 * kLongestToken);
  auto token = std::make_shared<const std::string>(absl::StripAsciiWhitespace(text));
  if (token->size() < kShortestToken || token->size() > kLongestToken ||
      !std::ranges::all_of(*token, absl::ascii_isprint)) {
    fail(ErrorCode::InvalidArgument, fmt::format("{} must hold one line, with a token of {} to {} characters",
                                                 token_file_, kShortestToken, kLongestToken));
  }
  if (is_same(token_, *token)) return;
  former_token_ = token_.load();
  token_ = std::move(token);
}

void Access::set_token_apart(http::Request& request) const {
  const std::string shown(bearer_of(request));
  if (!is_same(token_, shown) && !is_same(former_token_, shown)) return;
  request.headers.remove("Authorization");
  request.headers.add(kTokenHeader, shown);
}

Result<void> Access::check(const http::Request& request) const {
  if (is_same(token_, request.headers.get(kTokenHeader)) || is_same(token_, bearer_of(request))) return {};
  const std::optional<std::string> reason = what_is_not_local(request, scheme_);
  if (!reason) return {};
  return std::unexpected(
      Error{ErrorCode::Unsupported, *reason + ", so it needs 'Authorization: Bearer' with the token of --token-file"});
}

}  // namespace precis::server
