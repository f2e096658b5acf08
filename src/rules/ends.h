#pragma once

#include <functional>
#include <span>
#include <string>

#include "base/cancellation.h"
#include "metrics/request.h"
#include "rules/sample.h"

// Where rules read and write. Both ends are called from many threads.
namespace precis::rules {

// How a query was answered.
struct Route {
  metrics::Execution execution = metrics::Execution::Forwarded;
  std::string forward_reason{};
};

struct Reply {
  std::string body;  // The query API's JSON.
  Route route{};
};

// Only an Unavailable error leaves it open whether the query could ever be answered.
using Query = std::function<Result<Reply>(const metrics::QueryRequest&, const Cancellation&)>;

// Once it has succeeded, a query must see the samples. It is tried again after an Unavailable error. InvalidArgument
// says that some of the samples are refused, and Unsupported that none will ever be taken.
using Write = std::function<Result<void>(std::span<const Sample>, const Cancellation&)>;

}  // namespace precis::rules
