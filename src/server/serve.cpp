#include "server/serve.h"

#include <spdlog/spdlog.h>
#include <sys/resource.h>

#include <csignal>
#include <filesystem>

#include "http/url.h"
#include "promql/memory_budget.h"
#include "server/gate.h"
#include "server/log.h"
#include "server/metric_service.h"
#include "server/page.h"
#include "server/reloader.h"
#include "server/responses.h"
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

planner::Workload first_workload(const ServeOptions& options) {
  if (options.workload_file.empty()) return {};
  return from_workload(options.workload_file, [&] {
    planner::Workload read = read_workload_file(options.workload_file);
    check_languages(options, read);
    return read;
  });
}

// So that no path of precis's own is relayed, whichever services the server has.
Endpoints missing_endpoints() {
  const auto no_tables = [](auto&, auto&) { return not_found("this server has no tables; start it with --data-dir"); };
  const auto unknown = [](const http::Request& request, auto&) {
    return not_found(fmt::format("there is no {}", request.path()));
  };
  return {{"/precis/sql", Guard::None, no_tables},
          {"/precis/sql/plan", Guard::None, no_tables},
          {"/precis/tables/*", Guard::None, no_tables},
          {"/precis/*", Guard::None, unknown}};
}

// Serves from construction on.
class Application {
 public:
  explicit Application(const ServeOptions& options)
      : options_(options),
        workload_(first_workload(options)),
        scheme_(options.tls_cert_file.empty() ? "http" : "https"),
        access_(options.token_file, scheme_),
        gate_(access_, options.max_concurrent_requests) {
    const std::uint64_t memory_limit = memory_limit_of(options, workload_);
    if (!options.data_folder.empty())
      tables_ = std::make_unique<TableService>(options, access_, workload_, memory_limit);
    if (MetricService::is_wanted(options, workload_))
      metrics_ = std::make_unique<MetricService>(options, workload_, memory_limit);
    page_.emplace(access_, metrics_.get(), tables_.get(), options.page_token_file);
    add_endpoints();
    add_reloads();
    listener_.emplace(
        http::ServerOptions{options.listen, options.tls_cert_file, options.tls_key_file, promql::MemoryBudget::hold},
        std::bind_front(&Gate::handle, &gate_));
    log_event(spdlog::level::info, "listening",
              {{"url", scheme_ + "://" + listener_->address()},
               {"upstream", http::origin_of(options.upstream.url)},
               {"data_dir", options.data_folder}});
  }

  void reload() { reloader_.reload_all(); }

 private:
  void add_endpoints() {
    // Both have a /precis/plan, which is that of the metrics if there are any.
    if (metrics_) {
      gate_.add(metrics_->endpoints());
      gate_.add_metrics([this] { return metrics_->own_metrics(); });
    }
    if (tables_) {
      gate_.add(tables_->endpoints());
      gate_.add_metrics([this] { return tables_->own_metrics(); });
    }
    gate_.add(page_->endpoints());
    gate_.add(missing_endpoints());
    gate_.add_metrics([this] { return reloader_.own_metrics(); });
  }

  void add_reloads() {
    if (!options_.workload_file.empty()) {
      reloader_.add("workload", [this] {
        from_workload(options_.workload_file,
                      [this] { reload_workload(options_, workload_, metrics_.get(), tables_.get()); });
      });
    }
    if (!options_.rules.files.empty()) reloader_.add("rules", [this] { metrics_->reload_rules(); });
    if (access_.has_token()) reloader_.add("token", [this] { access_.reload(); });
    if (!options_.page_token_file.empty()) reloader_.add("page token", [this] { page_->reload_token(); });
    if (options_.tls_cert_file.empty()) return;
    reloader_.add("certificate", [this] {
      listener_->reload_certificate();
      if (tables_) tables_->reload_certificate();
    });
  }

  const ServeOptions& options_;
  const planner::Workload workload_;
  const std::string scheme_;
  Access access_;
  Gate gate_;
  std::unique_ptr<TableService> tables_;
  std::unique_ptr<MetricService> metrics_;
  std::optional<Page> page_;
  Reloader reloader_;
  std::optional<http::Server> listener_;  // Last, so that its requests end before anything that they use.
};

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
    Application application(options);
    for (int signal = 0; sigwait(&awaited, &signal) == 0 && signal == SIGHUP;) application.reload();
    spdlog::info("finishing the requests in flight");
    // A second signal ends the process at once.
    pthread_sigmask(SIG_UNBLOCK, &stop_signals, nullptr);
  });
}

}  // namespace precis::server
