#include "server/verify.h"

#include <absl/strings/escaping.h>
#include <fmt/format.h>

#include <algorithm>

#include "metrics/service.h"
#include "metrics/spot_check.h"
#include "promql/accuracy.h"
#include "server/identity.h"

namespace precis::server {
namespace {

using metrics::Answer;
using metrics::QueryRequest;

constexpr int kRefreshes = 5;
constexpr auto kTimeLimit = std::chrono::minutes(2);
constexpr std::string_view kRow = "{:<32} {:<10} {:>12} {:>12} {:>12} {:>9}  {}";

template <class Work>
auto timed(std::vector<double>& milliseconds, Work work) {
  const Instant began = Clock::now();
  auto result = work(Cancellation().within(kTimeLimit));
  milliseconds.push_back(std::chrono::duration<double, std::milli>(Clock::now() - began).count());
  return result;
}

// The first run is the first sight.
double median_refresh(std::vector<double> milliseconds) {
  std::sort(milliseconds.begin() + 1, milliseconds.end());
  return milliseconds[(milliseconds.size() + 1) / 2];
}

// As Grafana asks: a range is aligned to its step, and each refresh ends later.
QueryRequest request_for(const planner::WorkloadQuery& query, Time last_end, int refreshes_left) {
  const Millis unit = std::max<Millis>(query.step, 1);
  const Millis advance = ceil_div(*query.every, unit) * unit;
  const Time end = (floor_div(last_end, unit) * unit) - (refreshes_left * advance);
  return {.query = query.text,
          .times = {end - (query.range / unit * unit), end, query.step},
          .accuracy = value_or_fail(promql::accuracy_in_comment(query.text))};
}

class Trial {
 public:
  Trial(metrics::Service& service, const metrics::Upstream& upstream, const http::Headers& identity)
      : service_(service), upstream_(upstream), identity_(identity) {}

  void run(const QueryRequest& request) {
    const Result<Answer> answer =
        timed(ours_, [&](const Cancellation& limit) { return service_.answer(identity_, request, limit); });
    std::optional<http::Response> direct =
        timed(theirs_, [&](const Cancellation& limit) { return upstream_.query(request, limit); });
    execution_ = answer ? answer->execution() : metrics::Execution::Forwarded;
    if (!answer) {
      ours_.back() += theirs_.back();
      remark_ = answer.error().message;
      return;
    }
    // Of the bounds, only a relative one shows in the two answers alone.
    const auto& bound = answer->guarantee;
    remark_ = bound ? "within " + describe(*bound) : "equal";
    if (bound && bound->metric != summary::AccuracyMetric::Relative) {
      remark_ = "approximate, and not compared: " + describe(*bound);
      return;
    }
    const auto ask_upstream = [&] {
      if (!direct) direct = upstream_.query(request, Cancellation().within(kTimeLimit));
      return metrics::parse_query_reply(std::exchange(direct, std::nullopt)->body.start);
    };
    const auto ask_afresh = [&] {
      return metrics::parse_query_reply(
          value_or_fail(service_.answer(identity_, request, Cancellation().within(kTimeLimit))).body);
    };
    const auto found = metrics::lasting_difference(metrics::parse_query_reply(answer->body), ask_upstream, ask_afresh,
                                                   metrics::kLastBits + (bound ? bound->max_error : 0));
    if (found) fail(ErrorCode::Corrupt, "DIFFERS: " + *found);
  }

  void print(std::string_view name) const {
    const auto shown = [](double milliseconds) { return fmt::format("{:.1f} ms", milliseconds); };
    const double ours = median_refresh(ours_);
    const double theirs = median_refresh(theirs_);
    fmt::println(kRow, name, metrics::kExecutionNames.at(std::to_underlying(execution_)), shown(ours_.front()),
                 shown(ours), shown(theirs), fmt::format("{:.1f}x", theirs / ours), remark_);
  }

 private:
  metrics::Service& service_;
  const metrics::Upstream& upstream_;
  const http::Headers& identity_;
  std::vector<double> ours_;
  std::vector<double> theirs_;
  metrics::Execution execution_ = metrics::Execution::Forwarded;
  std::string remark_;
};

}  // namespace

void verify(planner::Workload workload, const VerifyOptions& options) {
  std::erase_if(workload.queries,
                [](const planner::WorkloadQuery& query) { return query.language == planner::Language::Sql; });
  if (workload.queries.empty()) fail(ErrorCode::Unavailable, "the workload has no PromQL or MetricsQL query");
  for (planner::WorkloadQuery& query : workload.queries) query.every = query.every.value_or(kMinute);

  const http::Client client(options.upstream);
  const http::Headers identity = identity_of(options.headers);
  const metrics::Upstream upstream(client, identity);
  // With no staleness, each refresh pays for its own look at the upstream.
  metrics::Settings settings{.max_staleness = 0, .allowed_lateness = options.allowed_lateness};
  settings.memory_limit = workload.memory_limit.value_or(settings.memory_limit);
  std::optional<metrics::Service> service;
  const Result<void> started = attempt([&] { service.emplace(client, settings, workload); });
  if (!started) fail(ErrorCode::Unavailable, started.error().message);
  // Learning the upstream's dialect is no part of any query's time. If it fails, each row will say why.
  const Time end = options.end.value_or(wall_time() - kMinute);
  std::ignore =
      service->answer(identity, {.query = "vector(1)", .times = {end, end}}, Cancellation().within(kTimeLimit));

  fmt::println(kRow, "Query", "Execution", "First sight", "Refresh", "Upstream", "Speed-up", "Answers");
  std::size_t failures = 0;
  for (const planner::WorkloadQuery& query : workload.queries) {
    const std::string name = absl::Utf8SafeCEscape(query.name);
    Trial trial(*service, upstream, identity);
    const Result<void> agreed = attempt([&] {
      for (int left = kRefreshes; left >= 0; --left) trial.run(request_for(query, end, left));
    });
    agreed ? trial.print(name) : fmt::println(kRow, name, "failed", "", "", "", "", agreed.error().message);
    failures += agreed ? 0 : 1;
    std::ignore = std::fflush(stdout);
  }
  if (failures != 0)
    fail(ErrorCode::Corrupt, fmt::format("{} of {} queries differ or failed", failures, workload.queries.size()));
}

}  // namespace precis::server
