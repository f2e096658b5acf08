#include "server/serve.h"

#include <spdlog/spdlog.h>
#include <sys/resource.h>

#include <csignal>

#include "http/server.h"
#include "server/page.h"
#include "server/proxy.h"
#include "server/table_service.h"
#include "server/workload_file.h"
#include "standalone/service.h"

namespace precis::server {
namespace {

std::uint64_t memory_limit_of(const ServeOptions& options, const planner::Workload& workload) {
  return options.memory_limit.value_or(workload.memory_limit.value_or(metrics::Settings().memory_limit));
}

std::unique_ptr<metrics::Backend> start_service(const std::optional<http::Client>& upstream,
                                                const ServeOptions& options, planner::Workload workload) {
  for (const planner::WorkloadQuery& query : workload.queries) {
    if (query.language == planner::Language::Sql && options.data_folder.empty()) query.refuse("SQL needs --data-dir");
  }
  metrics::Settings settings;
  settings.max_staleness = options.max_staleness.value_or(settings.max_staleness);
  settings.allowed_lateness = options.allowed_lateness;
  settings.memory_limit = memory_limit_of(options, workload);
  settings.data_folder = options.data_folder;
  settings.upstream_url = options.upstream.url;
  if (!upstream)
    return std::make_unique<standalone::Service>(
        settings, std::move(workload),
        options.drop_unplanned ? standalone::Unplanned::Drop : standalone::Unplanned::Refuse);
  return std::make_unique<metrics::Service>(*upstream, settings, std::move(workload));
}

// The usual soft limit of 1,024 is less than the connections that are allowed.
void allow_all_files() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

}  // namespace

Result<void> serve(const ServeOptions& options) {
  // Blocked before any thread starts, so that only the wait below receives them.
  sigset_t stop_signals;
  sigemptyset(&stop_signals);
  sigaddset(&stop_signals, SIGINT);
  sigaddset(&stop_signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);
  allow_all_files();
  std::signal(SIGXFSZ, SIG_IGN);

  return attempt([&] {
    if (options.upstream.url.empty() && options.data_folder.empty()) {
      fail(ErrorCode::InvalidArgument, "--upstream or --data-dir is required");
    }
    std::optional<http::Client> upstream;
    if (!options.upstream.url.empty()) upstream.emplace(options.upstream);
    const planner::Workload workload = from_workload(options.workload_file, [&] {
      return options.workload_file.empty() ? planner::Workload() : read_workload_file(options.workload_file);
    });
    std::unique_ptr<metrics::Backend> service;
    std::optional<Proxy> proxy;
    if (upstream ||
        std::ranges::any_of(workload.queries, [](auto& q) { return q.language != planner::Language::Sql; })) {
      service = from_workload(options.workload_file, [&] { return start_service(upstream, options, workload); });
      proxy.emplace(upstream, *service);
    }
    std::optional<TableService> tables;
    if (!options.data_folder.empty()) tables.emplace(options, workload, memory_limit_of(options, workload));

    const auto routes = [&](http::Request& request, const Cancellation& cancellation) {
      if (proxy && !TableService::owns(request.path())) return proxy->handle(request, cancellation);
      return tables ? tables->handle(request, cancellation) : TableService::absent();
    };
    Page page({service ? &service->meters() : nullptr, tables.has_value(), options.page_token_file}, routes);
    const http::Server listener(options.listen, std::bind_front(&Page::handle, &page));
    spdlog::info("listening on http://{}{}{}", listener.address(), proxy ? ", in front of " + options.upstream.url : "",
                 tables ? ", with the tables in " + options.data_folder : "");
    int signal = 0;
    sigwait(&stop_signals, &signal);
    spdlog::info("finishing the requests in flight");
    // A second signal ends the process at once.
    pthread_sigmask(SIG_UNBLOCK, &stop_signals, nullptr);
  });
}

}  // namespace precis::server
