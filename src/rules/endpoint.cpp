#include "rules/endpoint.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <re2/re2.h>

#include <thread>

#include "base/file.h"
#include "http/url.h"

namespace precis::rules {

Credentials::Credentials(std::string& url, std::string headers_file, std::string_view flag)
    : headers_file_(std::move(headers_file)) {
  static const RE2 shape("((?i)https?://)(?:([^/?#]*)@)?([^/?#@]+(?:/[^?#@]*)?)");
  std::string scheme;
  std::string secret;
  std::string rest;
  const bool is_url = RE2::FullMatch(url, shape, &scheme, &secret, &rest);
  const std::optional<std::string> decoded = http::percent_decoded(secret);
  if (!is_url || !decoded) {
    fail(
        ErrorCode::InvalidArgument,
        fmt::format("{} is not a URL like http://USER:PASSWORD@HOST:PORT/PATH, with a percent-encoded password", flag));
  }
  url = scheme + rest;
  if (!secret.empty()) basic_ = "Basic " + absl::Base64Escape(*decoded + (secret.contains(':') ? "" : ":"));
  headers();
}

http::Headers Credentials::headers() const {
  constexpr std::size_t kBytesLimit = 64 << 10;
  static const RE2 field(R"(([\w-]+):[ \t]*([[:print:]]+))");
  http::Headers found;
  if (!basic_.empty()) found.add("authorization", basic_);
  if (headers_file_.empty()) return found;
  const std::string text = File(headers_file_, O_RDONLY).read(0, kBytesLimit + 1);
  if (text.size() > kBytesLimit) fail(ErrorCode::TooLarge, headers_file_ + " is larger than 64 KiB");
  int number = 0;
  for (std::string_view line : absl::StrSplit(absl::StripPrefix(text, "\xEF\xBB\xBF"), '\n')) {
    ++number;
    line = absl::StripAsciiWhitespace(line);
    if (line.empty() || line.starts_with('#')) continue;
    std::string name;
    std::string value;
    const bool is_field = RE2::FullMatch(line, field, &name, &value);
    if (!is_field || !found.get(name).empty()) {
      fail(
          ErrorCode::InvalidArgument,
          fmt::format("{}, line {}: {}", headers_file_, number,
                      is_field ? name + " is given twice" : "expected a header such as 'Authorization: Bearer TOKEN'"));
    }
    found.add(absl::AsciiStrToLower(name), value);
  }
  return found;
}

Endpoint Endpoint::at(std::string url, std::string path, const std::string& headers_file, const std::string& ca_file,
                      std::string_view flag) {
  Credentials credentials(url, headers_file, flag);
  const std::size_t own_path = std::min(url.find('/', url.find("//") + 2), url.size());
  if (!path.empty() && url.ends_with('/')) url.pop_back();
  path.insert(0, url, own_path);
  url.resize(own_path);
  if (path.empty()) path = "/";
  return {http::Client({.url = url, .ca_file = ca_file}), std::move(credentials), path, url + path};
}

http::Response Endpoint::post(http::Request request, std::size_t bytes_limit, const Cancellation& cancellation) const {
  request.method = "POST";
  request.target = path;
  request.headers.add("User-Agent", "precis");
  Result<http::Response> response = attempt([&] {
    for (const auto& [name, value] : credentials.headers()) request.headers.add(name, value);
    http::Response whole = client.send(request, cancellation);
    if (!whole.body.gather(bytes_limit)) fail(ErrorCode::TooLarge, "the reply is too large");
    return whole;
  });
  if (response) return *std::move(response);
  const auto& [code, cause] = response.error();
  fail(code == ErrorCode::Cancelled || code == ErrorCode::TooLarge ? code : ErrorCode::Unavailable, url + ": " + cause);
}

std::string Endpoint::describe(const http::Response& refusal) const {
  const std::string status = fmt::format("{} answered with status {}", url, refusal.status);
  // A gateway may quote the credentials that it refuses.
  if (refusal.status == 401 || refusal.status == 403) return status + ": the credentials are missing or refused";
  return status + ": " + http::printable(absl::StripAsciiWhitespace(refusal.body.start));
}

Result<void> with_retries(const std::function<Result<void>()>& send, const Cancellation& cancellation) {
  Result<void> sent = send();
  for (const Millis pause : {100, 400, 1600}) {
    if (sent || sent.error().code != ErrorCode::Unavailable) break;
    for (const Instant end = Clock::now() + clock_span(pause); Clock::now() < end;) {
      if (!attempt([&] { cancellation.check(); })) return sent;
      std::this_thread::sleep_for(Cancellation::kCheckEvery);
    }
    sent = send();
  }
  return sent;
}

ErrorCode code_of_status(unsigned status) {
  if (status >= 500 || status == 408 || status == 429) return ErrorCode::Unavailable;
  const bool blames_body = status == 400 || status == 409 || status == 413 || status == 422;
  return blames_body ? ErrorCode::InvalidArgument : ErrorCode::Unsupported;
}

}  // namespace precis::rules
