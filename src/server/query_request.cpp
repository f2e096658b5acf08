#include "server/query_request.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/time/time.h>
#include <re2/re2.h>

#include <algorithm>
#include <charconv>
#include <cmath>

namespace precis::server {
namespace {

constexpr Millis kPointLimit = 11'000;
// Prometheus's arithmetic in nanoseconds holds only this far from the epoch.
constexpr Time kFurthestTime = 290 * kYear;

// They change the answer of Thanos or VictoriaMetrics, in the same way at every step.
constexpr auto kPassedOn = std::to_array<std::string_view>(
    {"dedup", "deny_partial_response", "engine", "extra_filters", "extra_filters[]", "extra_label", "max_lookback",
     "max_source_resolution", "partial_response", "replicaLabels", "replicaLabels[]", "round_digits", "storeMatch[]"});

[[noreturn]] void malformed(std::string_view name) {
  fail(ErrorCode::InvalidArgument, "the parameter '" + std::string(name) + "' is missing or malformed");
}

std::optional<double> parse_seconds(std::string_view text) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  const bool valid = error == std::errc{} && end == text.end() && std::abs(number) < seconds(kFurthestTime);
  return valid ? std::optional(number) : std::nullopt;
}

// Seconds or RFC 3339.
std::optional<Time> time_parameter(const http::Form& parameters, std::string_view name) {
  const std::string_view text = value_of(parameters, name);
  if (text.empty()) return std::nullopt;
  if (const std::optional<double> number = parse_seconds(text)) {
    double whole = 0;
    const double fraction = std::round(std::modf(*number, &whole) * 1000) / 1000;
    return (static_cast<Time>(whole) * kSecond) + floor_div(static_cast<std::int64_t>(fraction * 1e9), 1'000'000);
  }
  // Abseil alone would take more than Go does.
  static const RE2 rfc3339(R"(\d{4}-\d\d-\d\dT\d\d:\d\d:[0-5]\d(\.\d{1,9})?(Z|[+-]\d\d:\d\d))");
  absl::Time moment;
  if (!RE2::FullMatch(text, rfc3339) || !absl::ParseTime(absl::RFC3339_full, text, &moment, nullptr) ||
      std::abs(absl::ToUnixMillis(moment)) > kFurthestTime) {
    malformed(name);
  }
  return absl::ToUnixMillis(moment);
}

std::optional<Millis> duration_parameter(const http::Form& parameters, std::string_view name) {
  const std::string_view text = value_of(parameters, name);
  if (text.empty()) return std::nullopt;
  // Prometheus truncates twice, so that 1.001 is 1000 ms.
  const auto truncated = [](double number) { return static_cast<Millis>(number * 1e9) / 1'000'000; };
  const std::optional<Millis> span =
      parse_seconds(text).transform(truncated).or_else([&] { return parse_duration(text); });
  if (!span || *span < 1) malformed(name);
  return span;
}

metrics::Times range_times(const http::Form& parameters) {
  const std::optional<Time> start = time_parameter(parameters, "start");
  const std::optional<Time> end = time_parameter(parameters, "end");
  const std::optional<Millis> step = duration_parameter(parameters, "step");
  if (!start || !end || !step) malformed(!start ? "start" : (!end ? "end" : "step"));
  if (*end < *start || *end - *start > kFurthestTime)
    fail(ErrorCode::InvalidArgument, "the range is reversed or too long");
  if ((*end - *start) / *step > kPointLimit) fail(ErrorCode::InvalidArgument, "the range has more than 11,000 steps");
  return {*start, *end, *step};
}

Interval span_of(const http::Form& parameters) {
  const Interval span{time_parameter(parameters, "start").value_or(kEarliest),
                      time_parameter(parameters, "end").value_or(kLatest)};
  if (span.empty()) fail(ErrorCode::InvalidArgument, "the end is before the start");
  return span;
}

// Zero or less is the server's own.
Millis lookback_parameter(const http::Form& parameters) {
  const std::string_view text = value_of(parameters, "lookback_delta");
  if (parse_seconds(text).value_or(1) <= 0 || parse_duration(text) == 0) return 0;
  return duration_parameter(parameters, "lookback_delta").value_or(0);
}

std::size_t limit_parameter(const http::Form& parameters) {
  const std::string_view text = value_of(parameters, "limit");
  std::uint32_t limit = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), limit);
  if (!text.empty() && (error != std::errc{} || end != text.end())) malformed("limit");
  return limit;
}

}  // namespace

http::Form parameters_of(const http::Request& request) {
  if (request.body.rest)
    fail(ErrorCode::TooLarge, "the request's body is larger than 4 MiB, or than what is free of the memory limit");
  http::Form parameters;
  if (!request.body.start.empty()) {
    const std::string type = absl::AsciiStrToLower(request.headers.get("Content-Type"));
    const bool is_form =
        type == "application/x-www-form-urlencoded" || type.starts_with("application/x-www-form-urlencoded;");
    if (request.method != "POST" || !is_form || !request.headers.get("Content-Encoding").empty()) {
      fail(ErrorCode::Unsupported, "the request's body is not a form");
    }
    parameters = http::parse_form(request.body.start);
  }
  parameters.append_range(http::parse_form(request.query_string()));
  return parameters;
}

std::string_view value_of(const http::Form& parameters, std::string_view name) {
  const auto found = std::ranges::find(parameters, name, &http::Form::value_type::first);
  return found == parameters.end() ? std::string_view{} : found->second;
}

ParsedQuery parse_query_request(const http::Request& request, const http::Form& parameters) {
  if (request.method != "GET" && request.method != "POST")
    fail(ErrorCode::Unsupported, "the method is not GET or POST");
  const std::string_view accepted = request.headers.get("Accept");
  if (!accepted.empty() && !accepted.starts_with("application/json") && !accepted.starts_with("*/*") &&
      !accepted.starts_with("text/html,")) {
    fail(ErrorCode::Unsupported, "the client prefers a format other than JSON");
  }
  const bool is_range = request.path().ends_with("_range");
  ParsedQuery parsed{.request = {.query = std::string(value_of(parameters, "query"))},
                     .timeout = duration_parameter(parameters, "timeout")};
  for (const auto& [name, value] : parameters) {
    const bool known = name == "query" || name == "timeout" || name == "lookback_delta" || name == "limit" ||
                       (is_range ? name == "start" || name == "end" || name == "step" : name == "time");
    if (known) continue;
    if (!std::ranges::contains(kPassedOn, name)) {
      fail(ErrorCode::Unsupported, "precis does not follow the parameter '" + name + "'");
    }
    parsed.request.passed.emplace_back(name, value);
  }
  std::ranges::stable_sort(parsed.request.passed, {}, &http::Form::value_type::first);
  parsed.request.lookback = lookback_parameter(parameters);
  parsed.request.limit = limit_parameter(parameters);
  const Time now = is_range ? 0 : time_parameter(parameters, "time").value_or(wall_time());
  parsed.request.times = is_range ? range_times(parameters) : metrics::Times{now, now};
  parsed.request.is_alert = absl::EqualsIgnoreCase(request.headers.get("FromAlert"), "true");
  parsed.request.encoding = http::accepted_encoding(request.headers);
  return parsed;
}

ParsedListing parse_listing_request(const http::Request& request) {
  const http::Form parameters = parameters_of(request);
  ParsedListing parsed{{}, span_of(parameters)};
  for (const auto& [name, value] : parameters) {
    if (name == "match[]") parsed.selectors.push_back(value);
  }
  return parsed;
}

Interval span_to_forget(const http::Request& request) {
  const http::Form parameters = parameters_of(request);
  for (const auto& [name, value] : parameters) {
    if (name != "start" && name != "end") fail(ErrorCode::InvalidArgument, "there is no parameter '" + name + "'");
  }
  return span_of(parameters);
}

}  // namespace precis::server
