#include "rules/upstream_ends.h"

#include <snappy.h>

#include <bit>

#include "http/url.h"
#include "metrics/protobuf.h"
#include "metrics/upstream.h"

namespace precis::rules {
namespace {

namespace protobuf = metrics::protobuf;

// As long as Prometheus allows a query. The upstream gets as long again if precis runs out of it.
constexpr auto kQueryLimit = std::chrono::minutes(2);
constexpr std::size_t kQueryReplyBytesLimit = 256 << 20;
constexpr std::size_t kWriteReplyBytesLimit = 1 << 20;

Endpoint endpoint_of(const Upstream& upstream, const std::string& path) {
  return {upstream.client, upstream.credentials, path, http::origin_of(upstream.url) + path};
}

std::string ask_upstream(const Endpoint& api, const metrics::QueryRequest& request, const Cancellation& cancellation) {
  http::Form form = request.form();
  // VictoriaMetrics would answer for 30 s earlier. Other servers ignore this.
  form.emplace_back("latency_offset", "1ms");
  http::Response response =
      api.post(metrics::form_request(api.path, form), kQueryReplyBytesLimit, cancellation.within(kQueryLimit));
  if (response.status == 200) return std::move(response.body.start);
  if (code_of_status(response.status) != ErrorCode::InvalidArgument)
    fail(ErrorCode::Unavailable, api.describe(response));
  const auto cause = attempt([&] { return metrics::text_at(response.body.start, "/error"); });
  fail(ErrorCode::InvalidArgument, cause && *cause ? http::printable(**cause) : api.describe(response));
}

Result<metrics::Answer> ask_service(metrics::Service& service, const Credentials& credentials,
                                    const metrics::QueryRequest& request, const Cancellation& cancellation) try {
  return service.answer(credentials.headers(), request, cancellation.within(kQueryLimit));
} catch (const std::exception& error) {
  return std::unexpected(Error{ErrorCode::Unavailable, error.what()});
}

std::string encode_write(std::span<const Sample> samples) {
  constexpr char kDoubleInFieldOne = (1 << 3) | 1;
  std::string message;
  for (const Sample& sample : samples) {
    std::string series;
    for (const auto [name, value] : sample.labels) {
      std::string label;
      protobuf::put_bytes(label, 1, name);
      protobuf::put_bytes(label, 2, value);
      protobuf::put_bytes(series, 1, label);
    }
    static_assert(std::endian::native == std::endian::little);
    std::string point(1, kDoubleInFieldOne);
    point.append_range(std::bit_cast<std::array<char, sizeof(double)>>(sample.value));
    protobuf::put_number(point, 2, sample.time);
    protobuf::put_bytes(series, 2, point);
    protobuf::put_bytes(message, 1, series);
  }
  std::string compressed;
  snappy::Compress(message.data(), message.size(), &compressed);
  return compressed;
}

void remote_write(const Endpoint& receiver, std::span<const Sample> samples, const Cancellation& cancellation) {
  const http::Response response = receiver.post({.target = {},
                                                 .headers = {{"Content-Type", "application/x-protobuf"},
                                                             {"Content-Encoding", "snappy"},
                                                             {"X-Prometheus-Remote-Write-Version", "0.1.0"}},
                                                 .body = {encode_write(samples)}},
                                                kWriteReplyBytesLimit, cancellation);
  if (response.status / 100 == 2) return;
  if (response.status == 404 || response.status == 405) {
    fail(ErrorCode::Unsupported, receiver.url +
                                     " takes no remote write: start Prometheus with "
                                     "--web.enable-remote-write-receiver, or name a receiver with --rules-write-url");
  }
  fail(code_of_status(response.status), receiver.describe(response));
}

}  // namespace

Query query_end(metrics::Service& service, const Upstream& upstream) {
  return [&service, api = endpoint_of(upstream, "/api/v1/query")](const metrics::QueryRequest& request,
                                                                  const Cancellation& cancellation) {
    return attempt([&]() -> Reply {
      Result<metrics::Answer> own = ask_service(service, api.credentials, request, cancellation);
      if (own) return {std::move(own->body), {own->execution()}};
      cancellation.check();
      return {ask_upstream(api, request, cancellation), {metrics::Execution::Forwarded, own.error().message}};
    });
  };
}

Write write_end(const Upstream& upstream, const Options& options) {
  if (options.write_url.empty() && !options.write_headers_file.empty()) {
    fail(ErrorCode::InvalidArgument, "--rules-write-headers-file needs --rules-write-url");
  }
  // The upstream's credentials are for the upstream alone.
  return [receiver = options.write_url.empty() ? endpoint_of(upstream, "/api/v1/write")
                                               : Endpoint::at(options.write_url, "", options.write_headers_file,
                                                              options.ca_file, "--rules-write-url")](
             std::span<const Sample> samples, const Cancellation& cancellation) {
    return attempt([&] { remote_write(receiver, samples, cancellation); });
  };
}

}  // namespace precis::rules
