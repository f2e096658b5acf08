#include "server/metric_service.h"

#include <algorithm>

#include "http/origin.h"
#include "rules/ruler.h"
#include "rules/upstream_ends.h"
#include "server/listing_endpoint.h"
#include "server/responses.h"
#include "server/workload_file.h"
#include "server/write_endpoint.h"

namespace precis::server {
namespace {

metrics::Settings settings_of(const ServeOptions& options, std::uint64_t memory_limit) {
  metrics::Settings settings;
  settings.max_staleness = options.max_staleness.value_or(settings.max_staleness);
  settings.allowed_lateness = options.allowed_lateness;
  settings.max_series = options.max_series;
  settings.memory_limit = memory_limit;
  settings.data_folder = options.data_folder;
  settings.upstream_url = options.upstream.url;
  return settings;
}

}  // namespace

bool MetricService::is_wanted(const ServeOptions& options, const planner::Workload& workload) {
  return !options.upstream.url.empty() || !options.rules.files.empty() || workload.has_metric_queries();
}

MetricService::MetricService(ServeOptions options, const Access& access, const planner::Workload& workload,
                             std::uint64_t memory_limit)
    : access_(access) {
  const bool has_rules = !options.rules.files.empty();
  if (options.upstream.url.empty()) {
    if (has_rules) fail(ErrorCode::InvalidArgument, "--rules needs --upstream");
    auto alone = std::make_unique<standalone::Service>(settings_of(options, memory_limit));
    from_workload(options.workload_file, [&] {
      alone->adopt(workload, options.drop_unplanned ? standalone::Unplanned::Drop : standalone::Unplanned::Refuse);
    });
    alone_ = alone.get();
    backend_ = std::move(alone);
    proxy_.emplace(std::nullopt, *backend_, access);
    return;
  }

  // This takes them out of the URL.
  const auto credentials =
      has_rules ? rules::Credentials(options.upstream.url, options.rules.upstream_headers_file, "--upstream")
                : rules::Credentials();
  rules_have_credentials_ = !credentials.empty();
  const http::Client upstream(options.upstream);
  auto service = from_workload(options.workload_file, [&] {
    return std::make_unique<metrics::Service>(upstream, settings_of(options, memory_limit), workload);
  });
  metrics::Service& running = *service;
  backend_ = std::move(service);
  proxy_.emplace(upstream, running, access);
  if (!has_rules) return;
  if (options.rules.external_url.empty()) options.rules.external_url = http::origin_of(options.upstream.url);
  const rules::Upstream ends{upstream, options.upstream.url, credentials};
  ruler_ = std::make_unique<rules::Ruler>(options.rules, query_end(running, ends), write_end(ends, options.rules));
}

MetricService::~MetricService() = default;

Result<void> MetricService::reload_rules() { return ruler_->reload(); }

http::Response MetricService::handle(http::Request& request, const Cancellation& cancellation) {
  const std::string_view path = request.path();
  const bool writes = path == "/precis/write" || (alone_ != nullptr && path == "/api/v1/write");
  const bool shows_rules = path == "/precis/rules" && ruler_;
  // Alerts show what the rules' credentials can read.
  if (writes || (shows_rules && rules_have_credentials_)) {
    if (const Result<void> allowed = access_.check(request); !allowed)
      return error_response(403, "forbidden", allowed.error().message);
  }
  if (writes) return take_remote_write(request, *backend_);
  if (shows_rules) return with_body("application/json", ruler_->rules_json());
  if (alone_ != nullptr) {
    auto listing = attempt([&] { return list_kept(request, *alone_, cancellation); });
    if (!listing) return refusal(listing.error());
    if (*listing) return with_body("application/json", **std::move(listing));
  }
  return proxy_->handle(request, cancellation);
}

std::string MetricService::own_page() const {
  std::string text = proxy_->own_page();
  if (!ruler_) return text;
  for (const auto& [name, count, help] : rules::kCounterNames)
    text += single_metric(name, help, ruler_->counters().*count);
  return text;
}

}  // namespace precis::server
