#include "server/serve.h"

#include <spdlog/spdlog.h>
#include <sys/resource.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "http/server.h"
#include "server/proxy.h"

namespace precis::server {
namespace {

constexpr std::size_t kWorkloadBytesLimit = 64 << 20;

planner::Workload read_workload(const std::string& path) {
  if (path.empty()) return {};
  std::error_code error;
  const std::uintmax_t size = std::filesystem::file_size(path, error);
  if (size > kWorkloadBytesLimit) fail(ErrorCode::TooLarge, error ? error.message() : "it is larger than 64 MiB");
  const std::ifstream file(path);
  if (!file) fail(ErrorCode::Unavailable, std::generic_category().message(errno));
  return value_or_fail(planner::parse_workload((std::ostringstream() << file.rdbuf()).str()));
}

std::unique_ptr<metrics::Service> start_service(const http::Client& upstream, const ServeOptions& options) try {
  planner::Workload workload = read_workload(options.workload_file);
  metrics::Settings settings;
  settings.max_staleness = options.max_staleness.value_or(settings.max_staleness);
  settings.allowed_lateness = options.allowed_lateness;
  settings.memory_limit = options.memory_limit.value_or(workload.memory_limit.value_or(settings.memory_limit));
  return std::make_unique<metrics::Service>(upstream, settings, std::move(workload));
} catch (const Failure& failure) {
  fail(ErrorCode::Unavailable, fmt::format("{}: {}", options.workload_file, failure.what()));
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

  return attempt([&] {
    const http::Client upstream(options.upstream);
    const std::unique_ptr<metrics::Service> service = start_service(upstream, options);
    Proxy proxy(upstream, *service);
    const http::Server listener(options.listen, std::bind_front(&Proxy::handle, &proxy));
    spdlog::info("listening on http://{}, in front of {}", listener.address(), options.upstream.url);
    int signal = 0;
    sigwait(&stop_signals, &signal);
    spdlog::info("finishing the requests in flight");
    // A second signal ends the process at once.
    pthread_sigmask(SIG_UNBLOCK, &stop_signals, nullptr);
  });
}

}  // namespace precis::server
