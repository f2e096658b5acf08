#pragma once

#include <boost/unordered/unordered_flat_map.hpp>

#include <memory>
#include <mutex>

#include "metrics/tenant.h"

namespace precis::metrics {

// Every identity's state, under one memory limit.
class Store {
 public:
  Store(http::Client client, const Settings& settings, Meters& meters)
      : client_(std::move(client)), settings_(settings), meters_(meters) {}

  std::shared_ptr<Tenant> tenant(const http::Headers& identity);
  std::vector<std::pair<std::string, std::shared_ptr<Tenant>>> all_tenants();

  // Whether to probe the upstream for one more identity that is seen for the first time. A header that differs in
  // every request would otherwise make each request pay for the probes.
  bool may_welcome_identity();

  // Evicts by worth while the state leaves too little of the limit for work in flight.
  void enforce_limit();
  void sweep();

 private:
  void drop(const std::string& key);

  http::Client client_;
  const Settings& settings_;
  Meters& meters_;
  std::mutex evicting_;
  std::mutex mutex_;
  Instant welcomes_paid_until_;
  boost::unordered_flat_map<std::string, std::shared_ptr<Tenant>> tenants_;
};

}  // namespace precis::metrics
