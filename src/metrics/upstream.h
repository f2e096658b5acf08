#pragma once

#include <absl/functional/function_ref.h>

#include <atomic>
#include <optional>
#include <string>
#include <vector>

#include "http/client.h"
#include "metrics/request.h"
#include "promql/labels.h"
#include "promql/matcher.h"
#include "promql/probe.h"

namespace precis::metrics {

// The upstream as one identity sees it. A call fails unless the upstream answers it in full, with success.
class Upstream {
 public:
  Upstream(http::Client client, http::Headers identity) : client_(std::move(client)), identity_(std::move(identity)) {}

  const http::Headers& identity() const { return identity_; }

  // Adds the identity's headers. The response may have any status.
  http::Response send(http::Request request, const Cancellation& cancellation) const;
  static void require_success(http::Response& response, std::string_view path);
  // Passes on each piece of a body of raw samples. Returns their size, and fails if the end may be missing.
  static std::size_t read_samples(http::Response& response, std::size_t bytes_limit, const Cancellation& cancellation,
                                  absl::FunctionRef<void(std::string_view)> take);

  // With the whole body in `start`.
  http::Response get(const std::string& path, const Cancellation& cancellation) const;
  std::string post(const std::string& path, const http::Form& form, const Cancellation& cancellation) const;

  std::optional<promql::ProbeReply> ask(const std::string& query, promql::ProbeKind kind,
                                        const Cancellation& cancellation) const;

  // With the whole body in `start`.
  http::Response query(const QueryRequest& request, const Cancellation& cancellation) const;
  // Fails unless the upstream let this identity query at `not_before` or later.
  void confirm_query_access(Instant not_before, const Cancellation& cancellation) const;

 private:
  http::Client client_;
  http::Headers identity_;
  mutable std::atomic<Instant> admitted_at_ = Instant::min();
};

http::Request form_request(const std::string& path, const http::Form& form);
// Those that tell a browser what it may do.
http::Headers cors_headers_of(const http::Response& response);

// The text at a JSON pointer into a reply, such as /data/yaml.
std::optional<std::string> text_at(const std::string& reply, const char* pointer);
// From a reply of /api/v1/series.
std::vector<promql::Labels> parse_series(const std::string& reply);

}  // namespace precis::metrics
