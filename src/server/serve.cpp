#include "server/serve.h"

#include <spdlog/spdlog.h>
#include <sys/resource.h>

#include <csignal>
#include <filesystem>

#include "http/origin.h"
#include "http/server.h"
#include "promql/memory_budget.h"
#include "server/gate.h"
#include "server/log.h"
#include "server/metric_service.h"
#include "server/page.h"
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
void reload_workload(const ServeOptions& options, const planner::Workload& first, MetricService* metrics,
                     TableService* tables) {
  // Opening a pipe could block for ever.
  if (std::filesystem::is_other(options.workload_file)) fail(ErrorCode::Unavailable, "it is not a regular file");
  const planner::Workload next = read_workload_file(options.workload_file);
  check_languages(options, next);
  if (!has_same_deployment(first, next)) fail(ErrorCode::Unsupported, "a change to 'deployment' needs a restart");
  if (metrics == nullptr && next.has_metric_queries())
    fail(ErrorCode::Unsupported, "a first PromQL query needs a restart");
  const std::function<void()> commit_tables = tables != nullptr ? tables->prepare_workload(next) : nullptr;
  if (metrics != nullptr) metrics->backend().redeclare(next);
  if (commit_tables) commit_tables();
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
  sigset_t awaited = stop_signals;
  sigaddset(&awaited, SIGHUP);
  pthread_sigmask(SIG_BLOCK, &awaited, nullptr);
  log_in_fields(options.log_format == "json" ? LogFormat::Json : LogFormat::Logfmt,
                spdlog::level::from_str(options.log_level));
  allow_all_files();
  // A file that may grow no more is a failed write like any other.
  std::ignore = std::signal(SIGXFSZ, SIG_IGN);

  return attempt([&] {
    if (options.upstream.url.empty() && options.data_folder.empty()) {
      fail(ErrorCode::InvalidArgument, "--upstream or --data-dir is required");
    }
    const planner::Workload workload = from_workload(options.workload_file, [&] {
      planner::Workload read =
          options.workload_file.empty() ? planner::Workload() : read_workload_file(options.workload_file);
      check_languages(options, read);
      return read;
    });
    const std::string scheme = options.tls_cert_file.empty() ? "http" : "https";
    Access access(options.token_file, scheme);
    Gate gate(access, options.max_concurrent_requests);
    std::optional<TableService> tables;
    TableCounts table_counts;
    if (!options.data_folder.empty()) {
      tables.emplace(options, access, workload, memory_limit_of(options, workload));
      gate.pages.emplace_back([&] { return table_counts.own_page(); });
    }
    std::optional<MetricService> metrics;
    if (MetricService::is_wanted(options, workload)) {
      metrics.emplace(options, access, workload, memory_limit_of(options, workload));
      gate.pages.emplace_back([&] { return metrics->own_page(); });
    }
    const auto by_path = [&](http::Request& request, const Cancellation& cancellation) {
      if (metrics && !TableService::owns(request.path())) return metrics->handle(request, cancellation);
      http::Response response = tables ? tables->handle(request, cancellation) : TableService::absent();
      table_counts.note(request, response);
      return response;
    };

    Page page({metrics ? &metrics->backend().meters() : nullptr, tables.has_value(), options.page_token_file}, by_path);
    const http::Handler route = std::bind_front(&Page::handle, &page);

    // What SIGHUP reads again.
    Reloader reloader;
    std::optional<http::Server> listener;
    if (!options.workload_file.empty()) {
      reloader.add("workload", [&] {
        return attempt([&] {
          from_workload(options.workload_file, [&] {
            reload_workload(options, workload, metrics ? &*metrics : nullptr, tables ? &*tables : nullptr);
          });
        });
      });
    }
    if (!options.rules.files.empty()) reloader.add("rules", [&] { return metrics->reload_rules(); });
    if (access.has_token()) reloader.add("token", [&] { return attempt([&] { access.reload(); }); });
    if (!options.page_token_file.empty())
      reloader.add("page token", [&] { return attempt([&] { page.reload_token(); }); });
    if (scheme == "https") {
      reloader.add("certificate", [&] {
        return attempt([&] {
          listener->reload_certificate();
          if (tables) tables->reload_certificate();
        });
      });
    }
    gate.pages.emplace_back([&] { return reloader.own_page(); });

    listener.emplace(
        http::ServerOptions{options.listen, options.tls_cert_file, options.tls_key_file, promql::MemoryBudget::hold},
        [&](http::Request& request, const Cancellation& cancellation) {
          return gate.handle(request, cancellation, route);
        });
    log_event(spdlog::level::info, "listening",
              {{"url", scheme + "://" + listener->address()},
               {"upstream", http::origin_of(options.upstream.url)},
               {"data_dir", options.data_folder}});
    for (int signal = 0; sigwait(&awaited, &signal) == 0 && signal == SIGHUP;) reloader.reload_all();
    spdlog::info("finishing the requests in flight");
    // A second signal ends the process at once.
    pthread_sigmask(SIG_UNBLOCK, &stop_signals, nullptr);
  });
}

}  // namespace precis::server
