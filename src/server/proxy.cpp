#include "server/proxy.h"

#include <absl/strings/ascii.h>
#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>

#include "promql/accuracy.h"
#include "promql/memory_budget.h"
#include "server/identity.h"
#include "server/query_request.h"
#include "server/responses.h"

namespace precis::server {
namespace {

constexpr std::string_view kModeHeader = "X-Precis-Mode";
constexpr std::string_view kExecutionHeader = "X-Precis-Execution";
constexpr std::string_view kReasonHeader = "X-Precis-Forward-Reason";
// As long as Prometheus allows a query.
constexpr Millis kDefaultTimeout = 2 * kMinute;

// A client may be slow to take a large reply, which counts as work in flight until it has.
void hold_until_sent(http::Response& response) {
  constexpr std::size_t kSocketTakes = 64 << 10;
  if (response.body.start.size() <= kSocketTakes) return;
  std::shared_ptr<void> held = promql::MemoryBudget::hold(response.body.start.size());
  if (!held) fail(ErrorCode::Unavailable, "the reply does not fit in what is free of the memory limit");
  response.headers.add("Content-Length", std::to_string(response.body.start.size()));
  response.body.rest = [held = std::move(held)] { return std::string_view(); };
}

}  // namespace

http::Response Proxy::handle(http::Request& request, const Cancellation& cancellation) {
  const std::string_view path = request.path();
  if (path == "/api/v1/query" || path == "/api/v1/query_range") return query(request, cancellation);
  if (upstream_ && !path.starts_with("/precis/")) return relay(request, "it is not a query", cancellation);
  Result<http::Response> response = attempt([&] { return own_endpoint(request); });
  return response ? *std::move(response) : refusal(response.error());
}

http::Response Proxy::query(http::Request& request, const Cancellation& cancellation) {
  const std::string mode = absl::AsciiStrToLower(request.headers.get(kModeHeader));
  if (!mode.empty() && mode != "auto" && mode != "raw" && mode != "strict") {
    return error_response(400, "bad_data", fmt::format("{} must be auto, raw or strict, not '{}'", kModeHeader, mode));
  }
  Result<http::Response> response = std::unexpected(
      Error{ErrorCode::Unsupported, upstream_ ? "the request's mode is raw" : "the mode raw needs an upstream"});
  if (mode != "raw") response = answer(request, mode == "strict", cancellation);
  if (response) return *std::move(response);

  const Error& reason = response.error();
  if (reason.code == ErrorCode::Cancelled) throw Failure(reason);
  if (!upstream_) return refusal(reason);
  if (mode == "strict") {
    http::Response refused = refusal({reason.code, "strict mode does not forward: " + reason.message});
    refused.headers.add(kReasonHeader, http::printable(reason.message));
    return refused;
  }
  ++queries_[std::to_underlying(Execution::Forwarded)];
  return relay(request, reason.message, cancellation);
}

Result<http::Response> Proxy::answer(const http::Request& request, bool strict, const Cancellation& cancellation) try {
  Result<ParsedQuery> parsed = parse_query_request(request);
  if (!parsed) return std::unexpected(parsed.error());
  const auto accuracy = promql::accuracy_in_comment(parsed->request.query);
  // The upstream would ignore the comment, and the mistake would go unseen.
  if (!accuracy)
    return refusal({ErrorCode::InvalidArgument, "in the query's accuracy target: " + accuracy.error().message});
  parsed->request.accuracy = *accuracy;
  parsed->request.strict = strict;
  const Cancellation limited =
      cancellation.within(clock_span(std::min(parsed->timeout.value_or(kDefaultTimeout), kDefaultTimeout)));
  return service_.answer(identity_of(request.headers), parsed->request, limited)
      .transform([&](metrics::Answer&& answer) {
        const auto execution = std::to_underlying(answer.execution());
        http::Response response = with_body("application/json", std::move(answer.body));
        hold_until_sent(response);
        ++queries_.at(execution);
        if (parsed->request.encoding == http::Encoding::Gzip) response.headers.add("Content-Encoding", "gzip");
        for (const auto& [name, value] : answer.headers) response.headers.add(name, value);
        response.headers.add("Vary", "Accept-Encoding, Origin");
        response.headers.add(kExecutionHeader, kExecutionNames.at(execution));
        response.headers.add("X-Precis-Pieces",
                             fmt::format("reused={}, built={}", answer.pieces.reused, answer.pieces.built));
        response.headers.add("X-Precis-Accuracy", answer.guarantee ? describe(*answer.guarantee) : "exact");
        return response;
      });
} catch (const Failure& failure) {
  return std::unexpected(failure.error);
} catch (const std::exception& error) {
  spdlog::error("forwarding after an internal error: {}", error.what());
  return std::unexpected(Error{ErrorCode::Unavailable, std::string("internal error: ") + error.what()});
}

http::Response Proxy::relay(http::Request& request, std::string_view reason, const Cancellation& cancellation) const {
  request.headers = request.headers.end_to_end();
  request.headers.remove(kModeHeader);
  request.headers.remove(kTokenHeader);
  Result<http::Response> relayed = attempt([&] { return upstream_->send(request, cancellation); });
  http::Response response =
      relayed ? *std::move(relayed)
              : error_response(503, "unavailable", "the upstream did not answer: " + relayed.error().message);
  response.headers = response.headers.end_to_end();
  response.headers.add(kExecutionHeader, kExecutionNames[std::to_underlying(Execution::Forwarded)]);
  response.headers.add(kReasonHeader, http::printable(reason));
  return response;
}

http::Response Proxy::own_endpoint(const http::Request& request) {
  const std::string_view path = request.path();
  if (path == "/precis/forget") return forget(request);
  if (path == "/precis/plan") return with_body("application/json", service_.plan_json(identity_of(request.headers)));
  return error_response(404, "not_found", fmt::format("there is no {}", path));
}

http::Response Proxy::forget(const http::Request& request) {
  if (const Result<void> allowed = access_.check(request); !allowed)
    return error_response(403, "forbidden", allowed.error().message);
  if (request.method != "POST") {
    http::Response refused = error_response(405, "bad_data", "this takes a POST");
    refused.headers.add("Allow", "POST");
    return refused;
  }
  service_.forget(identity_of(request.headers), span_to_forget(request));
  return {.status = 204};
}

}  // namespace precis::server
