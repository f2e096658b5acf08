#include "metrics/upstream.h"

#include <absl/strings/match.h>
#include <fmt/format.h>

#include "metrics/json_reply.h"
#include "metrics/query_reply.h"
#include "promql/claim.h"

namespace precis::metrics {
namespace {

namespace json = boost::json;

constexpr std::size_t kReplyBytesLimit = 256 << 20;

http::Response whole(http::Response response, std::string_view path) {
  Upstream::require_success(response, path);
  if (!response.body.gather(kReplyBytesLimit))
    fail(ErrorCode::TooLarge, fmt::format("the reply to {} is too large", path));
  return response;
}

}  // namespace

http::Request form_request(const std::string& path, const http::Form& form) {
  return {"POST", path, {{"Content-Type", "application/x-www-form-urlencoded"}}, {http::encode_form(form)}};
}

http::Headers cors_headers_of(const http::Response& response) {
  http::Headers found;
  for (const auto& [name, value] : response.headers) {
    if (absl::StartsWithIgnoreCase(name, "Access-Control-")) found.add(name, value);
  }
  return found;
}

http::Response Upstream::send(http::Request request, const Cancellation& cancellation) const {
  for (const auto& [name, value] : identity_) request.headers.add(name, value);
  request.headers.add("User-Agent", "precis");
  return client_.send(request, cancellation);
}

void Upstream::require_success(http::Response& response, std::string_view path) {
  if (response.status == 200 && !response.headers.get("Cache-Control").contains("no-store")) return;
  fail(response.status >= 500 ? ErrorCode::Unavailable : ErrorCode::Unsupported,
       response.status == 200 ? fmt::format("the upstream forbids keeping its reply to {}", path)
                              : fmt::format("the upstream answered {} with status {}", path, response.status));
}

std::size_t Upstream::read_samples(http::Response& response, std::size_t bytes_limit, const Cancellation& cancellation,
                                   absl::FunctionRef<void(std::string_view)> take) {
  if (response.headers.get("Content-Length").empty() && response.headers.get("Transfer-Encoding").empty()) {
    fail(ErrorCode::Corrupt, "a read that ends with its connection cannot show that it is whole");
  }
  take(response.body.start);
  std::size_t bytes = response.body.start.size();
  for (std::string_view piece; response.body.rest && !(piece = response.body.rest()).empty();) {
    bytes += piece.size();
    if (bytes > bytes_limit) fail(ErrorCode::TooLarge, "the raw samples do not fit in the memory limit");
    cancellation.check();
    take(piece);
  }
  return bytes;
}

http::Response Upstream::query(const QueryRequest& request, const Cancellation& cancellation) const {
  const Instant began = Clock::now();
  http::Response response = send(form_request(request.path(), request.form()), cancellation);
  std::vector<promql::Claim> claims;
  for (std::size_t held = 0; held < kReplyBytesLimit && !response.body.gather(held); held = response.body.start.size())
    claims.emplace_back(response.body.start.size() - held, 1);
  response = whole(std::move(response), request.path());
  admitted_at_ = std::max(admitted_at_.load(), began);
  return response;
}

void Upstream::confirm_query_access(Instant not_before, const Cancellation& cancellation) const {
  if (admitted_at_.load() < not_before)
    query({.query = "vector(1)", .times = {wall_time(), wall_time()}}, cancellation);
}

http::Response Upstream::get(const std::string& path, const Cancellation& cancellation) const {
  http::Response response = send({.target = path}, cancellation);
  response.headers.remove("Cache-Control");  // These pages describe the present, and are not kept.
  return whole(std::move(response), path);
}

std::string Upstream::post(const std::string& path, const http::Form& form, const Cancellation& cancellation) const {
  return whole(send(form_request(path, form), cancellation), path).body.start;
}

std::optional<promql::ProbeReply> Upstream::ask(const std::string& query, promql::ProbeKind kind,
                                                const Cancellation& cancellation) const {
  const std::string time = std::to_string(promql::kProbeTime / kSecond);
  const bool instant = kind != promql::ProbeKind::RangeFromProbeTime;
  const std::string path = instant ? "/api/v1/query" : "/api/v1/query_range";
  http::Form form = instant ? http::Form{{"query", query}, {"time", time}}
                            : http::Form{{"query", query}, {"start", time}, {"end", time + "1"}, {"step", time}};
  if (kind == promql::ProbeKind::WithLimitOfOne) form.emplace_back("limit", "1");
  if (kind == promql::ProbeKind::WithBadLookback) form.emplace_back("lookback_delta", "?");
  http::Response response = send(form_request(path, form), cancellation);
  if (response.status == 400 || response.status == 422) {
    response.body.gather(kReplyBytesLimit);
    return std::nullopt;
  }
  QueryReply reply = parse_query_reply(whole(std::move(response), path).body.start);
  promql::ProbeReply found{.warnings = std::move(reply.warnings), .infos = std::move(reply.infos)};
  for (const QueryReply::Series& series : reply.series) {
    if (!series.points.empty()) found.series.emplace_back(series.labels, series.points.front().number());
  }
  return found;
}

std::optional<std::string> text_at(const std::string& reply, const char* pointer) {
  return read_json(reply, [&](const json::value& document) -> std::optional<std::string> {
    boost::system::error_code error;
    const json::value* found = document.find_pointer(pointer, error);
    return found == nullptr ? std::nullopt : std::optional<std::string>(found->as_string());
  });
}

std::vector<promql::Labels> parse_series(const std::string& reply) {
  return read_json(reply, [](const json::value& document) {
    if (!texts_of(document, "warnings").empty())
      fail(ErrorCode::Unavailable, "the upstream's list of series is partial");
    std::vector<promql::Labels> series;
    for (const json::value& labels : document.at("data").as_array()) series.push_back(stored_labels_of(labels));
    return series;
  });
}

}  // namespace precis::metrics
