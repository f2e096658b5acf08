#include "server/serve.h"

#include <spdlog/spdlog.h>
#include <sys/resource.h>

#include <csignal>

#include "http/server.h"
#include "rules/upstream_ends.h"
#include "server/proxy.h"
#include "server/table_service.h"
#include "server/workload_file.h"

namespace precis::server {
namespace {

std::uint64_t memory_limit_of(const ServeOptions& options, const planner::Workload& workload) {
  return options.memory_limit.value_or(workload.memory_limit.value_or(metrics::Settings().memory_limit));
}

std::unique_ptr<metrics::Service> start_service(const http::Client& upstream, const ServeOptions& options,
                                                planner::Workload workload) {
  for (const planner::WorkloadQuery& query : workload.queries) {
    if (query.language == planner::Language::Sql && options.data_folder.empty()) query.refuse("SQL needs --data-dir");
  }
  metrics::Settings settings;
  settings.max_staleness = options.max_staleness.value_or(settings.max_staleness);
  settings.allowed_lateness = options.allowed_lateness;
  settings.memory_limit = memory_limit_of(options, workload);
  return std::make_unique<metrics::Service>(upstream, settings, std::move(workload));
}

// The usual soft limit of 1,024 is less than the connections that are allowed.
void allow_all_files() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

}  // namespace

Result<void> serve(ServeOptions options) {
  // Blocked before any thread starts, so that only the wait below receives them.
  sigset_t stop_signals;
  sigemptyset(&stop_signals);
  sigaddset(&stop_signals, SIGINT);
  sigaddset(&stop_signals, SIGTERM);
  if (!options.rules.files.empty()) sigaddset(&stop_signals, SIGHUP);
  pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);
  allow_all_files();

  return attempt([&] {
    if (options.upstream.url.empty() && options.data_folder.empty()) {
      fail(ErrorCode::InvalidArgument, "--upstream or --data-dir is required");
    }
    const bool has_rules = !options.rules.files.empty();
    if (has_rules && options.upstream.url.empty()) fail(ErrorCode::InvalidArgument, "--rules needs --upstream");
    // This takes them out of the URL, before anything logs it.
    const auto credentials =
        has_rules ? rules::Credentials(options.upstream.url, options.rules.upstream_headers_file, "--upstream")
                  : rules::Credentials();
    if (options.rules.external_url.empty()) options.rules.external_url = options.upstream.url;
    std::optional<http::Client> upstream;
    if (!options.upstream.url.empty()) upstream.emplace(options.upstream);
    const planner::Workload workload = from_workload(options.workload_file, [&] {
      return options.workload_file.empty() ? planner::Workload() : read_workload_file(options.workload_file);
    });
    std::unique_ptr<metrics::Service> service;
    std::optional<rules::Ruler> ruler;
    std::optional<Proxy> proxy;
    if (upstream) {
      service = from_workload(options.workload_file, [&] { return start_service(*upstream, options, workload); });
      if (has_rules) {
        const rules::Upstream ends{*upstream, options.upstream.url, credentials};
        ruler.emplace(options.rules, query_end(*service, ends), write_end(ends, options.rules));
      }
      // Alerts show what the rules' credentials can read.
      proxy.emplace(*upstream, *service, ruler ? &*ruler : nullptr,
                    credentials.empty() ? std::nullopt : std::optional(Access(options.token_file)));
    }
    std::optional<TableService> tables;
    if (!options.data_folder.empty()) tables.emplace(options, workload, memory_limit_of(options, workload));

    const http::Server listener(options.listen, [&](http::Request& request, const Cancellation& cancellation) {
      if (proxy && !TableService::owns(request.path())) return proxy->handle(request, cancellation);
      return tables ? tables->handle(request, cancellation) : TableService::absent();
    });
    spdlog::info("listening on http://{}{}{}", listener.address(), proxy ? ", in front of " + options.upstream.url : "",
                 tables ? ", with the tables in " + options.data_folder : "");
    int signal = 0;
    while (sigwait(&stop_signals, &signal) == 0 && signal == SIGHUP) {
      if (const Result<void> done = ruler->reload(); !done)
        spdlog::error("keeping the old rules: {}", done.error().message);
    }
    spdlog::info("finishing the requests in flight");
    // A second signal ends the process at once.
    pthread_sigmask(SIG_UNBLOCK, &stop_signals, nullptr);
  });
}

}  // namespace precis::server
