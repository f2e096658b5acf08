#include "server/metric_service.h"

#include "http/url.h"
#include "rules/ruler.h"
#include "rules/upstream_ends.h"
#include "server/exposition.h"
#include "server/identity.h"
#include "server/listing_endpoint.h"
#include "server/query_request.h"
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

std::string metrics_of(const metrics::Meters& meters) {
  constexpr auto single = single_metric;
  return metric_by_label("state_bytes", "Memory that counts toward --memory-limit.", "kind",
                         labelled(metrics::kHoldingNames, meters.bytes)) +
         single("series", "Series that feeds follow.", meters.series) +
         single("evictions_total", "Pieces of state dropped to stay under --memory-limit.", meters.evictions) +
         single("remote_reads_total", "Reads of raw samples sent to the upstream.", meters.reads) +
         single("remote_read_bytes_total", "Bytes of raw samples received.", meters.read_bytes) +
         single("tail_reads_total", "Rereads of an open window that fetched only its newest samples.",
                meters.tail_reads) +
         metric_by_label("pushed_samples_total", "Samples of remote writes, by what became of them.", "fate",
                         labelled(metrics::kFateNames, meters.pushed_samples)) +
         single("spared_reads_total", "Rereads that remote writes made needless.", meters.spared_reads) +
         single("disk_failures_total", "State files that could not be read or written.", meters.disk_failures) +
         single("rechecks_total", "Times that the upstream showed a sign that old data had changed.", meters.rechecks) +
         single("background_runs_total", "Queries run ahead of their requests.", meters.background_runs) +
         single("delegated_queries_total", "Queries sent to the upstream for steps to keep.",
                meters.delegated_queries) +
         single("audits_total", "Times that old steps were asked for again, to see whether they had changed.",
                meters.audits) +
         single("audit_changes_total", "Audits that found a change, and dropped a query's steps.",
                meters.audit_changes) +
         single("comparisons_total", "Answers that were compared with the upstream's afterwards.", meters.comparisons) +
         single("mismatches_total", "Comparisons that found a wrong answer.", meters.mismatches);
}

}  // namespace

bool MetricService::is_wanted(const ServeOptions& options, const planner::Workload& workload) {
  return !options.upstream.url.empty() || !options.rules.files.empty() || workload.has_metric_queries();
}

MetricService::MetricService(ServeOptions options, const planner::Workload& workload, std::uint64_t memory_limit) {
  const bool has_rules = !options.rules.files.empty();
  if (options.upstream.url.empty()) {
    if (has_rules) fail(ErrorCode::InvalidArgument, "--rules needs --upstream");
    auto alone = std::make_unique<standalone::Service>(settings_of(options, memory_limit));
    from_workload(options.workload_file, [&] {
      alone->adopt(workload, options.drop_unplanned ? standalone::Unplanned::Drop : standalone::Unplanned::Refuse);
    });
    alone_ = alone.get();
    backend_ = std::move(alone);
    proxy_.emplace(std::nullopt, *backend_);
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
  proxy_.emplace(upstream, running);
  if (!has_rules) return;
  if (options.rules.external_url.empty()) options.rules.external_url = http::origin_of(options.upstream.url);
  const rules::Upstream ends{upstream, options.upstream.url, credentials};
  ruler_ = std::make_unique<rules::Ruler>(options.rules, query_end(running, ends), write_end(ends, options.rules));
}

MetricService::~MetricService() = default;

void MetricService::reload_rules() { ruler_->reload(); }

Endpoints MetricService::endpoints() {
  const auto query = std::bind_front(&Proxy::query, &*proxy_);
  const auto write = [this](http::Request& request, auto&) { return take_remote_write(request, *backend_); };
  const auto plan = [this](const http::Request& request, auto&) {
    return with_body("application/json", backend_->plan_json(identity_of(request.headers)));
  };
  Endpoints endpoints{
      {"/api/v1/query", Guard::None, query},
      {"/api/v1/query_range", Guard::None, query},
      {"/precis/write", Guard::TrustedPost, write},
      {"/precis/plan", Guard::None, plan},
      {"/precis/forget", Guard::TrustedPost, [this](const http::Request& request, auto&) { return forget(request); }},
  };
  if (ruler_) {
    // Alerts show what the rules' credentials can read.
    endpoints.emplace_back("/precis/rules", rules_have_credentials_ ? Guard::Trusted : Guard::None,
                           [this](auto&, auto&) { return with_body("application/json", ruler_->rules_json()); });
  }
  if (alone_ != nullptr) {
    endpoints.emplace_back("/api/v1/write", Guard::TrustedPost, write);
    endpoints.append_range(listing_endpoints(*alone_));
  } else {
    endpoints.emplace_back("/*", Guard::None, [this](http::Request& request, const Cancellation& cancellation) {
      return proxy_->relay(request, "it is not a query", cancellation);
    });
  }
  return endpoints;
}

http::Response MetricService::forget(const http::Request& request) {
  const Interval span = span_to_forget(request);
  backend_->forget(identity_of(request.headers), span);
  if (span == kAllTime) proxy_->history().forget(viewer_of(request));
  return {.status = 204};
}

std::string MetricService::own_metrics() const {
  std::string text = proxy_->own_metrics() + metrics_of(backend_->meters());
  if (!ruler_) return text;
  for (const auto& [name, count, help] : rules::kCounterNames)
    text += single_metric(name, help, ruler_->counters().*count);
  return text;
}

}  // namespace precis::server
