#include "metrics/upstream.h"

#include <absl/strings/numbers.h>
#include <fmt/format.h>
#include <boost/json/monotonic_resource.hpp>
#include <boost/json/parse.hpp>
#include <boost/json/value.hpp>

#include <algorithm>

namespace precis::metrics {
namespace {

namespace json = boost::json;

constexpr std::size_t kReplyBytesLimit = 256 << 20;

// Fails if the reply is not JSON of the shape that `read` expects.
template <class Read>
auto read_json(const std::string& reply, Read read) {
  try {
    json::monotonic_resource memory;
    return read(json::parse(reply, &memory));
  } catch (const boost::system::system_error&) {
    fail(ErrorCode::Unsupported, "the upstream is not recognised: a reply is not Prometheus's JSON");
  }
}

promql::Labels labels_of(const json::value& object) {
  std::vector<std::pair<std::string_view, std::string_view>> pairs;
  for (const auto& [name, value] : object.as_object()) pairs.emplace_back(name, value.as_string());
  std::ranges::sort(pairs);
  promql::Labels labels;
  for (const auto& [name, value] : pairs) {
    if (!promql::is_supported_label(name, value))
      fail(ErrorCode::Unsupported, "a series has a reserved or binary label");
    labels.append(name, value);
  }
  return labels;
}

std::vector<std::string> texts_of(const json::value& reply, std::string_view key) {
  std::vector<std::string> texts;
  if (const json::value* list = reply.as_object().if_contains(key)) {
    for (const json::value& text : list->as_array()) texts.emplace_back(text.as_string());
  }
  return texts;
}

http::Request form_request(const std::string& path, const http::Form& form) {
  return {"POST", path, {{"Content-Type", "application/x-www-form-urlencoded"}}, {http::encode_form(form)}};
}

http::Response whole(http::Response response, std::string_view path) {
  Upstream::require_success(response, path);
  if (!response.body.gather(kReplyBytesLimit))
    fail(ErrorCode::TooLarge, fmt::format("the reply to {} is too large", path));
  return response;
}

}  // namespace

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
  const bool instant = kind == promql::ProbeKind::AtProbeTime;
  const std::string path = instant ? "/api/v1/query" : "/api/v1/query_range";
  const http::Form form = instant ? http::Form{{"query", query}, {"time", time}}
                                  : http::Form{{"query", query}, {"start", time}, {"end", time + "1"}, {"step", time}};
  http::Response response = send(form_request(path, form), cancellation);
  if (response.status == 400 || response.status == 422) {
    response.body.gather(kReplyBytesLimit);
    return std::nullopt;
  }
  return read_json(whole(std::move(response), path).body.start, [&](const json::value& reply) {
    promql::ProbeReply found{.warnings = texts_of(reply, "warnings"), .infos = texts_of(reply, "infos")};
    for (const json::value& series : reply.at_pointer("/data/result").as_array()) {
      double value = 0;
      if (absl::SimpleAtod(series.at_pointer(instant ? "/value/1" : "/values/0/1").as_string().c_str(), &value)) {
        found.series.emplace_back(labels_of(series.at("metric")), value);
      }
    }
    return found;
  });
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
    for (const json::value& labels : document.at("data").as_array()) series.push_back(labels_of(labels));
    return series;
  });
}

}  // namespace precis::metrics
