#include "server/gate.h"

#include <absl/cleanup/cleanup.h>
#include <spdlog/spdlog.h>

#include "promql/memory_budget.h"
#include "server/exposition.h"
#include "server/headers.h"
#include "server/log.h"
#include "server/responses.h"

namespace precis::server {

http::Response Gate::handle(http::Request& request, const Cancellation& cancellation) {
  const absl::Cleanup rest = [] { promql::MemoryBudget::rest_thread(); };
  if (!spdlog::should_log(spdlog::level::debug)) return admit(request, cancellation);
  const Instant began = Clock::now();
  http::Response response = admit(request, cancellation);
  // Headers and parameters may hold credentials.
  log_event(spdlog::level::debug, "request",
            {{"method", request.method},
             {"path", http::printable(request.path())},
             {"status", std::to_string(response.status)},
             {"execution", response.headers.get(kExecutionHeader)},
             {"seconds", fmt::format("{:.6f}", std::chrono::duration<double>(Clock::now() - began).count())}});
  return response;
}

http::Response Gate::admit(http::Request& request, const Cancellation& cancellation) {
  const std::string_view path = request.path();
  if (path == "/precis/ready") return with_body("text/plain", "ready\n");
  // A browser cannot show a token when it navigates, and the page itself holds no data.
  if (access_.has_token() && path != "/precis" && path != "/precis/") {
    access_.set_token_apart(request);
    if (const Result<void> allowed = access_.check(request); !allowed) {
      ++refused_token_;
      return forbidden(allowed.error());
    }
  }
  if (path == "/precis/metrics") return with_body("text/plain; version=0.0.4", own_metrics());

  const absl::Cleanup leave = [this] { --requests_; };
  if (++requests_ <= most_requests_) return dispatch(request, cancellation);
  ++refused_busy_;
  http::Response refused = error_response(
      503, "unavailable", fmt::format("{} requests are in progress; see --max-concurrent-requests", most_requests_));
  refused.headers.add("Retry-After", "1");
  return refused;
}

http::Response Gate::dispatch(http::Request& request, const Cancellation& cancellation) const {
  const Endpoint* const endpoint = endpoint_at(request.path());
  if (endpoint == nullptr)
    return not_found(fmt::format("there is no {} on a server with no --upstream", request.path()));
  if (endpoint->guard != Guard::None) {
    if (const Result<void> allowed = access_.check(request); !allowed) return forbidden(allowed.error());
  }
  if (endpoint->guard == Guard::TrustedPost && request.method != "POST") {
    http::Response refused = error_response(405, "bad_data", "this takes a POST");
    refused.headers.add("Allow", "POST");
    return refused;
  }
  Result<http::Response> response = attempt([&] { return endpoint->handle(request, cancellation); });
  if (response) return *std::move(response);
  if (response.error().code == ErrorCode::Cancelled) throw Failure(response.error());
  return refusal(response.error());
}

const Endpoint* Gate::endpoint_at(std::string_view path) const {
  const Endpoint* longest = nullptr;
  for (const Endpoint& endpoint : endpoints_) {
    const std::string_view pattern = endpoint.path;
    if (pattern == path) return &endpoint;
    const bool matches = pattern.ends_with('*') && path.starts_with(pattern.substr(0, pattern.size() - 1));
    if (matches && (longest == nullptr || pattern.size() > longest->path.size())) longest = &endpoint;
  }
  return longest;
}

std::string Gate::own_metrics() const {
  using promql::MemoryBudget;
  std::string text =
      single_metric("requests_in_progress", "Requests whose reply has not begun.", requests_) +
      metric_by_label("requests_refused_total", "Requests that were turned away, by the reason.", "reason",
                      {{"busy", refused_busy_}, {"token", refused_token_}}) +
      single_metric("work_bytes", "Memory that requests in flight hold toward --memory-limit.",
                    MemoryBudget::in_flight()) +
      single_metric("memory_shortages_total", "Times that work in flight found no room.", MemoryBudget::shortages());
  for (const auto& part : metric_parts_) text += part();
  return text;
}

}  // namespace precis::server
