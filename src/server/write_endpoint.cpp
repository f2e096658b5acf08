#include "server/write_endpoint.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <fmt/format.h>

#include "promql/memory_budget.h"
#include "server/identity.h"

namespace precis::server {
namespace {

using metrics::WriteProtocol;

// A sender logs the body as it is.
http::Response plain_refusal(unsigned status, std::string_view cause) {
  return {status, {{"Content-Type", "text/plain"}}, {"precis: " + http::printable(cause) + "\n"}};
}

// A body of one version reads as an empty one of the other, so only the header can tell.
std::optional<WriteProtocol> protocol_of(const http::Headers& headers) {
  std::string type = absl::AsciiStrToLower(headers.get("Content-Type"));
  std::erase_if(type, [](char letter) { return letter == ' ' || letter == '"'; });
  if (type == "application/x-protobuf;proto=io.prometheus.write.v2.request") return WriteProtocol::V2;
  const bool is_v1 = type.empty() || type == "application/x-protobuf" ||
                     type == "application/x-protobuf;proto=prometheus.writerequest";
  return is_v1 ? std::optional(WriteProtocol::V1) : std::nullopt;
}

// The samples are for the queries that show the same headers, but for those that only a sender has.
http::Headers identity_of_sender(http::Headers headers) {
  for (const char* name : {"Content-Encoding", "Retry-Attempt", "X-Prometheus-Remote-Write-Version"})
    headers.remove(name);
  return identity_of(headers);
}

// A sender tries again after a 5xx, and drops the batch after any 4xx.
http::Response response_to(const Result<metrics::Receipt>& receipt) {
  if (!receipt) {
    const auto& [code, cause] = receipt.error();
    return plain_refusal(code == ErrorCode::InvalidArgument ? 400 : (code == ErrorCode::TooLarge ? 413 : 503), cause);
  }
  if (receipt->refused() == 0) return {204};
  return plain_refusal(400, fmt::format("{} samples were taken and {} refused, first {}", receipt->accepted(),
                                        receipt->refused(), receipt->first_refusal));
}

}  // namespace

http::Response take_remote_write(http::Request& request, metrics::Backend& backend) {
  const std::optional<WriteProtocol> protocol = protocol_of(request.headers);
  const std::string_view encoding = request.headers.get("Content-Encoding");
  if (!protocol) return plain_refusal(415, "the Content-Type is neither that of remote write 1.0 nor that of 2.0");
  if (!encoding.empty() && !absl::EqualsIgnoreCase(encoding, "snappy"))
    return plain_refusal(415, "the Content-Encoding must be snappy");
  if (!request.body.gather(metrics::WriteRequest::kBytesLimit))
    return plain_refusal(413, "a remote write may hold at most 32 MiB");

  const metrics::WriteRequest sent{*protocol, request.body.start};
  const std::shared_ptr<void> memory = promql::MemoryBudget::hold(sent.working_bytes());
  if (!memory) return plain_refusal(503, "the request does not fit in what is free of --memory-limit");
  const auto receipt = backend.write(identity_of_sender(request.headers), sent);
  http::Response response = response_to(receipt);
  if (protocol == WriteProtocol::V2) {
    response.headers.add("X-Prometheus-Remote-Write-Samples-Written",
                         std::to_string(receipt ? receipt->accepted() : 0));
    response.headers.add("X-Prometheus-Remote-Write-Histograms-Written", "0");
    response.headers.add("X-Prometheus-Remote-Write-Exemplars-Written", "0");
  }
  return response;
}

}  // namespace precis::server
