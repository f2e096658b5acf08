#include "server/proxy.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "promql/accuracy.h"
#include "promql/memory_budget.h"
#include "server/access.h"
#include "server/exposition.h"
#include "server/identity.h"
#include "server/query_request.h"
#include "server/responses.h"

namespace precis::server {
namespace {

constexpr auto kForwarded = std::to_underlying(metrics::Execution::Forwarded);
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

Asked asked_by(const http::Request& request, http::Form parameters) {
  Asked asked{.text = std::string(value_of(parameters, "query")),
              .is_range = request.path().ends_with("_range"),
              .takes_gzip = http::accepted_encoding(request.headers) == http::Encoding::Gzip};
  if (asked.is_range) asked.step = value_of(parameters, "step");
  std::erase_if(parameters, [](const auto& entry) { return entry.first == "query"; });
  asked.parameters = std::move(parameters);
  return asked;
}

}  // namespace

http::Response Proxy::query(http::Request& request, const Cancellation& cancellation) {
  const Instant began = Clock::now();
  const Mode mode = mode_of(request);
  const http::Headers viewer = viewer_of(request);
  Result<http::Form> parameters = attempt([&] { return parameters_of(request); });
  Result<http::Response> own = answer(request, parameters, mode, cancellation);
  const bool is_own = own.has_value();
  http::Response response = is_own ? *std::move(own) : fall_back(request, mode, own.error(), cancellation);

  Asked asked = asked_by(request, std::move(parameters).value_or(http::Form()));
  Outcome outcome = outcome_of(response, mode, began);
  // It was refused before any engine saw it.
  if (asked.text.empty() || outcome.execution.empty()) return response;
  outcome.by_raw_engine = !is_own;
  const metrics::Meters& meters = backend_.meters();
  history_.record(viewer, std::move(asked), std::move(outcome), wall_time(),
                  {meters.delegated_queries + meters.comparisons, meters.reads});
  return response;
}

Result<http::Response> Proxy::answer(const http::Request& request, const Result<http::Form>& parameters, Mode mode,
                                     const Cancellation& cancellation) try {
  if (mode == Mode::Raw) {
    return std::unexpected(
        Error{ErrorCode::Unsupported, upstream_ ? "the request's mode is raw" : "the mode raw needs an upstream"});
  }
  if (!parameters) return std::unexpected(parameters.error());
  auto [query, timeout] = parse_query_request(request, *parameters);
  const auto accuracy = promql::accuracy_in_comment(query.query);
  // The upstream would ignore the comment, and the mistake would go unseen.
  if (!accuracy)
    return refusal({ErrorCode::InvalidArgument, "in the query's accuracy target: " + accuracy.error().message});
  query.accuracy = *accuracy;
  query.strict = mode == Mode::Strict;
  const Cancellation limited =
      cancellation.within(clock_span(std::min(timeout.value_or(kDefaultTimeout), kDefaultTimeout)));
  Result<metrics::Answer> answer = backend_.answer(identity_of(request.headers), query, limited);
  if (!answer) return std::unexpected(answer.error());

  const auto execution = std::to_underlying(answer->execution());
  http::Response response = with_body("application/json", std::move(answer->body));
  hold_until_sent(response);
  ++queries_.at(execution);
  if (query.encoding == http::Encoding::Gzip) response.headers.add("Content-Encoding", "gzip");
  for (const auto& [name, value] : answer->headers) response.headers.add(name, value);
  response.headers.add("Vary", "Accept-Encoding, Origin");
  describe_answer(response, metrics::kExecutionNames.at(execution), answer->pieces.reused, answer->pieces.built,
                  answer->guarantee ? describe(*answer->guarantee) : "exact");
  return response;
} catch (const Failure& failure) {
  return std::unexpected(failure.error);
} catch (const std::exception& error) {
  spdlog::error("forwarding after an internal error: {}", error.what());
  return std::unexpected(Error{ErrorCode::Unavailable, std::string("internal error: ") + error.what()});
}

http::Response Proxy::fall_back(http::Request& request, Mode mode, const Error& reason,
                                const Cancellation& cancellation) {
  if (reason.code == ErrorCode::Cancelled || !upstream_) throw Failure(reason);
  if (mode == Mode::Strict) {
    http::Response refused = refusal({reason.code, "strict mode does not forward: " + reason.message});
    refused.headers.add(kReasonHeader, http::printable(reason.message));
    return refused;
  }
  ++queries_[kForwarded];
  return relay(request, reason.message, cancellation);
}

http::Response Proxy::relay(http::Request& request, std::string_view reason, const Cancellation& cancellation) const {
  request.headers = request.headers.end_to_end();
  for (const std::string_view own : {kModeHeader, kTokenHeader, kPageTokenHeader}) request.headers.remove(own);
  Result<http::Response> relayed = attempt([&] { return upstream_->send(request, cancellation); });
  if (!relayed && relayed.error().code == ErrorCode::InvalidArgument) return refusal(relayed.error());
  http::Response response =
      relayed ? *std::move(relayed)
              : error_response(503, "unavailable", "the upstream did not answer: " + relayed.error().message);
  response.headers = response.headers.end_to_end();
  response.headers.add(kExecutionHeader, metrics::kExecutionNames[kForwarded]);
  response.headers.add(kReasonHeader, http::printable(reason));
  return response;
}

std::string Proxy::own_metrics() const {
  return metric_by_label("queries_total", "Queries, by how they were answered.", "execution",
                         labelled(metrics::kExecutionNames, queries_));
}

}  // namespace precis::server
