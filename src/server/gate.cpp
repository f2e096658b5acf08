#include "server/gate.h"

#include <absl/cleanup/cleanup.h>
#include <spdlog/spdlog.h>

#include "promql/memory_budget.h"
#include "server/log.h"
#include "server/own_metrics.h"
#include "server/responses.h"

namespace precis::server {

http::Response Gate::handle(http::Request& request, const Cancellation& cancellation, const http::Handler& next) {
  if (!spdlog::should_log(spdlog::level::debug)) return admit(request, cancellation, next);
  const Instant began = Clock::now();
  http::Response response = admit(request, cancellation, next);
  // Headers and parameters may hold credentials.
  log_event(spdlog::level::debug, "request",
            {{"method", request.method},
             {"path", http::printable(request.path())},
             {"status", std::to_string(response.status)},
             {"execution", response.headers.get("X-Precis-Execution")},
             {"seconds", fmt::format("{:.6f}", std::chrono::duration<double>(Clock::now() - began).count())}});
  return response;
}

http::Response Gate::admit(http::Request& request, const Cancellation& cancellation, const http::Handler& next) {
  const std::string_view path = request.path();
  if (path == "/precis/ready") return with_body("text/plain", "ready\n");
  // A browser cannot show a token when it navigates, and the page itself holds no data.
  if (access_.has_token() && path != "/precis" && path != "/precis/") {
    access_.set_token_apart(request);
    if (const Result<void> allowed = access_.check(request); !allowed) {
      ++refused_token_;
      return error_response(403, "forbidden", allowed.error().message);
    }
  }
  if (path == "/precis/metrics") return with_body("text/plain; version=0.0.4", own_page());

  const absl::Cleanup leave = [this] { --requests_; };
  if (++requests_ <= most_requests_) return next(request, cancellation);
  ++refused_busy_;
  http::Response refused = error_response(
      503, "unavailable", fmt::format("{} requests are in progress; see --max-concurrent-requests", most_requests_));
  refused.headers.add("Retry-After", "1");
  return refused;
}

std::string Gate::own_page() const {
  using promql::MemoryBudget;
  std::string text =
      single_metric("requests_in_progress", "Requests whose reply has not begun.", requests_) +
      metric_by_label("requests_refused_total", "Requests that were turned away, by the reason.", "reason",
                      {{"busy", refused_busy_}, {"token", refused_token_}}) +
      single_metric("work_bytes", "Memory that requests in flight hold toward --memory-limit.",
                    MemoryBudget::in_flight()) +
      single_metric("memory_shortages_total", "Times that work in flight found no room.", MemoryBudget::shortages());
  for (const Page& page : pages) text += page();
  return text;
}

}  // namespace precis::server
