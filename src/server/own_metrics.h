#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "metrics/meters.h"
#include "metrics/request.h"

// The parts of /precis/metrics, in Prometheus's text format.
namespace precis::server {

using metrics::Execution;
using metrics::kExecutionNames;

using QueryCounts = std::array<std::atomic<std::uint64_t>, kExecutionNames.size()>;
using LabelledValues = std::vector<std::pair<std::string_view, std::uint64_t>>;

// The name gets the prefix `precis_`. It is a counter if it ends in `_total`.
std::string single_metric(std::string_view name, std::string_view help, std::uint64_t value);
std::string metric_by_label(std::string_view name, std::string_view help, std::string_view label,
                            const LabelledValues& values);

std::string own_metrics(const QueryCounts& queries, const metrics::Meters& meters);

// Counts the replies of the tables' endpoints.
class TableCounts {
 public:
  void note(const http::Request& request, const http::Response& response);
  std::string own_page() const;

 private:
  std::atomic<std::uint64_t> summary_ = 0;
  std::atomic<std::uint64_t> raw_ = 0;
  std::atomic<std::uint64_t> errors_ = 0;
  std::atomic<std::uint64_t> batches_ = 0;
  std::atomic<std::uint64_t> refused_batches_ = 0;
};

}  // namespace precis::server
