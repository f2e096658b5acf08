#include "server/serve.h"

#include <spdlog/spdlog.h>
#include <sys/resource.h>

#include <csignal>
#include <filesystem>

#include "http/server.h"
#include "promql/memory_budget.h"
#include "server/gate.h"
#include "server/log.h"
#include "server/proxy.h"
#include "server/reloader.h"
#include "server/table_service.h"
#include "server/workload_file.h"

namespace precis::server {
namespace {

std::uint64_t memory_limit_of(const ServeOptions& options, const planner::Workload& workload) {
  return options.memory_limit.value_or(workload.memory_limit.value_or(metrics::Settings().memory_limit));
}

void check_languages(const ServeOptions& options, const planner::Workload& workload) {
  for (const planner::WorkloadQuery& query : workload.queries) {
    if (query.language == planner::Language::Sql && options.data_folder.empty()) query.refuse("SQL needs --data-dir");
  }
}

std::unique_ptr<metrics::Service> start_service(const http::Client& upstream, const ServeOptions& options,
                                                planner::Workload workload) {
  check_languages(options, workload);
  metrics::Settings settings;
  settings.max_staleness = options.max_staleness.value_or(settings.max_staleness);
  settings.allowed_lateness = options.allowed_lateness;
  settings.max_series = options.max_series;
  settings.memory_limit = memory_limit_of(options, workload);
  return std::make_unique<metrics::Service>(upstream, settings, std::move(workload));
}

bool has_same_deployment(const planner::Workload& left, const planner::Workload& right) {
  const auto settings = [](const planner::Deployment& given) {
    return std::tuple(given.max_staleness, given.memory_limit, given.raw_data_retained,
                      given.query_time_results_retained, given.prices.cpu_second, given.prices.memory_gib_second,
                      given.prices.disk_gib_second);
  };
  return settings(left.deployment) == settings(right.deployment) &&
         std::ranges::all_of(planner::kOperationCosts, [&](const planner::NamedCost& cost) {
           return left.deployment.costs.*cost.field == right.deployment.costs.*cost.field;
         });
}

// All of the new workload is taken, or none.
void reload_workload(const ServeOptions& options, const planner::Workload& first, metrics::Service* service,
                     TableService* tables) {
  // Opening a pipe could block for ever.
  if (std::filesystem::is_other(options.workload_file)) fail(ErrorCode::Unavailable, "it is not a regular file");
  const planner::Workload next = read_workload_file(options.workload_file);
  check_languages(options, next);
  if (!has_same_deployment(first, next)) fail(ErrorCode::Unsupported, "a change to 'deployment' needs a restart");
  const std::function<void()> commit_tables = tables != nullptr ? tables->prepare_workload(next) : nullptr;
  if (service != nullptr) service->redeclare(next);
  if (commit_tables) commit_tables();
}

// A path may hold a tenant's secret.
std::string_view origin_of(std::string_view url) { return url.substr(0, url.find('/', url.find("//") + 2)); }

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
  sigset_t awaited = stop_signals;
  sigaddset(&awaited, SIGHUP);
  pthread_sigmask(SIG_BLOCK, &awaited, nullptr);
  log_in_fields(options.log_format == "json" ? LogFormat::Json : LogFormat::Logfmt,
                spdlog::level::from_str(options.log_level));
  allow_all_files();

  return attempt([&] {
    if (options.upstream.url.empty() && options.data_folder.empty()) {
      fail(ErrorCode::InvalidArgument, "--upstream or --data-dir is required");
    }
    std::optional<http::Client> upstream;
    if (!options.upstream.url.empty()) upstream.emplace(options.upstream);
    const planner::Workload workload = from_workload(options.workload_file, [&] {
      return options.workload_file.empty() ? planner::Workload() : read_workload_file(options.workload_file);
    });
    const std::string scheme = options.tls_cert_file.empty() ? "http" : "https";
    Access access(options.token_file, scheme);
    Gate gate(access, options.max_concurrent_requests);
    std::unique_ptr<metrics::Service> service;
    std::optional<Proxy> proxy;
    if (upstream) {
      service = from_workload(options.workload_file, [&] { return start_service(*upstream, options, workload); });
      proxy.emplace(*upstream, *service, access);
      gate.pages.emplace_back([&] { return proxy->own_page(); });
    }
    std::optional<TableService> tables;
    TableCounts table_counts;
    if (!options.data_folder.empty()) {
      tables.emplace(options, access, workload, memory_limit_of(options, workload));
      gate.pages.emplace_back([&] { return table_counts.own_page(); });
    }
    const http::Handler route = [&](http::Request& request, const Cancellation& cancellation) {
      if (proxy && !TableService::owns(request.path())) return proxy->handle(request, cancellation);
      http::Response response = tables ? tables->handle(request, cancellation) : TableService::absent();
      table_counts.note(request, response);
      return response;
    };

    // What SIGHUP reads again.
    Reloader reloader;
    std::optional<http::Server> listener;
    if (!options.workload_file.empty()) {
      reloader.add("workload", [&] {
        return attempt([&] {
          from_workload(options.workload_file,
                        [&] { reload_workload(options, workload, service.get(), tables ? &*tables : nullptr); });
        });
      });
    }
    if (access.has_token()) reloader.add("token", [&] { return attempt([&] { access.reload(); }); });
    if (scheme == "https")
      reloader.add("certificate", [&] { return attempt([&] { listener->reload_certificate(); }); });
    gate.pages.emplace_back([&] { return reloader.own_page(); });

    listener.emplace(
        http::ServerOptions{options.listen, options.tls_cert_file, options.tls_key_file, promql::MemoryBudget::hold},
        [&](http::Request& request, const Cancellation& cancellation) {
          return gate.handle(request, cancellation, route);
        });
    log_event(spdlog::level::info, "listening",
              {{"url", scheme + "://" + listener->address()},
               {"upstream", origin_of(options.upstream.url)},
               {"data_dir", options.data_folder}});
    for (int signal = 0; sigwait(&awaited, &signal) == 0 && signal == SIGHUP;) reloader.reload_all();
    spdlog::info("finishing the requests in flight");
    // A second signal ends the process at once.
    pthread_sigmask(SIG_UNBLOCK, &stop_signals, nullptr);
  });
}

}  // namespace precis::server
