#pragma once

#include <memory>
#include <optional>

#include "planner/workload.h"
#include "server/proxy.h"
#include "server/serve.h"

namespace precis::rules {
class Ruler;
}
namespace precis::standalone {
class Service;
}

namespace precis::server {

// The endpoints for metrics, with an upstream or without, and the rules.
class MetricService {
 public:
  static bool is_wanted(const ServeOptions& options, const planner::Workload& workload);

  MetricService(ServeOptions options, const Access& access, const planner::Workload& workload,
                std::uint64_t memory_limit);
  MetricService(const MetricService&) = delete;
  MetricService& operator=(const MetricService&) = delete;
  ~MetricService();

  http::Response handle(http::Request& request, const Cancellation& cancellation);
  // Its part of /precis/metrics.
  std::string own_page() const;

  metrics::Backend& backend() { return *backend_; }
  Result<void> reload_rules();

 private:
  const Access& access_;
  std::unique_ptr<metrics::Backend> backend_;
  standalone::Service* alone_ = nullptr;  // The same, if there is no upstream.
  std::unique_ptr<rules::Ruler> ruler_;
  bool rules_have_credentials_ = false;
  std::optional<Proxy> proxy_;
};

}  // namespace precis::server
