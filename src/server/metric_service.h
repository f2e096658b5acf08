#pragma once

#include <memory>
#include <optional>

#include "planner/workload.h"
#include "server/endpoint.h"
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

  MetricService(ServeOptions options, const planner::Workload& workload, std::uint64_t memory_limit);
  MetricService(const MetricService&) = delete;
  MetricService& operator=(const MetricService&) = delete;
  ~MetricService();

  Endpoints endpoints();
  // Its part of /precis/metrics.
  std::string own_metrics() const;

  metrics::Backend& backend() { return *backend_; }
  Proxy& proxy() { return *proxy_; }
  void reload_rules();

 private:
  http::Response forget(const http::Request& request);

  std::unique_ptr<metrics::Backend> backend_;
  standalone::Service* alone_ = nullptr;  // The same, if there is no upstream.
  std::unique_ptr<rules::Ruler> ruler_;
  bool rules_have_credentials_ = false;
  std::optional<Proxy> proxy_;
};

}  // namespace precis::server
