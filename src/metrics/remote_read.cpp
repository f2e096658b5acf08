#include "metrics/remote_read.h"

#include <crc32c/crc32c.h>
#include <fmt/format.h>
#include <re2/re2.h>
#include <snappy.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <ranges>

#include "metrics/export_read.h"
#include "metrics/protobuf.h"
#include "metrics/settings.h"
#include "promql/claim.h"

namespace precis::metrics {
namespace {

using promql::Matcher;
using protobuf::Field;

constexpr std::string_view kPath = "/api/v1/read";
constexpr std::int64_t kStreamedChunks = 1;
constexpr std::int64_t kXorEncoding = 1;
constexpr std::uint64_t kFrameBytesLimit = 64 << 20;

// Remote read adds each external label to every series that lacks it, and then a stored one looks the same. So a
// query is sent in parts, for the series that have each such label and for those that do not.
struct Part {
  std::size_t query;
  promql::Matchers matchers;
  std::vector<std::string_view> added_labels{};
};

std::vector<Part> split_by_external_labels(std::size_t query, const promql::Matchers& matchers,
                                           const ServerConfig& config) {
  std::vector<Part> parts{{query, matchers}};
  for (const auto& [name, value] : config.external_labels) {
    std::vector<Part> split;
    for (Part& part : parts) {
      bool may_have = true;
      bool may_lack = true;
      for (Matcher& matcher : part.matchers) {
        if (matcher.name != name || matcher.kind != Matcher::Kind::Equal) continue;
        (matcher.value.empty() ? may_have : may_lack) = false;
        // The upstream would turn an equality with its own value into a test for the label's absence.
        if (!matcher.value.empty()) matcher = {name, Matcher::Kind::Regex, RE2::QuoteMeta(matcher.value)};
      }
      if (may_have) split.emplace_back(part).matchers.push_back({name, Matcher::Kind::NotEqual, ""});
      if (may_lack) {
        part.matchers.push_back({name, Matcher::Kind::Equal, ""});
        split.emplace_back(std::move(part)).added_labels.push_back(name);
      }
    }
    parts = std::move(split);
  }
  return parts;
}

http::Request encode_request(std::span<const ReadQuery> queries, std::span<const Part> parts) {
  std::string message;
  for (const Part& part : parts) {
    std::string query;
    protobuf::put_number(query, 1, queries[part.query].span.from);
    protobuf::put_number(query, 2, queries[part.query].span.to);
    for (const Matcher& matcher : part.matchers) {
      std::string encoded;
      protobuf::put_number(encoded, 1, std::to_underlying(matcher.kind));
      protobuf::put_bytes(encoded, 2, matcher.name);
      protobuf::put_bytes(encoded, 3, matcher.value);
      protobuf::put_bytes(query, 3, encoded);
    }
    protobuf::put_bytes(message, 1, query);
  }
  protobuf::put_number(message, 2, kStreamedChunks);
  http::Request request{"POST",
                        std::string(kPath),
                        {{"Content-Type", "application/x-protobuf"},
                         {"Content-Encoding", "snappy"},
                         {"X-Prometheus-Remote-Read-Version", "0.1.0"}}};
  request.reply_trickles = true;
  snappy::Compress(message.data(), message.size(), &request.body.start);
  return request;
}

// Turns the stream's frames into series as its pieces arrive.
class FrameReader {
 public:
  explicit FrameReader(std::span<const Part> parts) : parts_(parts) {}

  void add(std::string_view piece) {
    pending_ += piece;
    std::string_view rest = pending_;
    while (take_frame(rest)) {
    }
    pending_.erase(0, pending_.size() - rest.size());
  }

  std::size_t series() const { return series_.size(); }

  // A failure in mid-stream shows only as text after the last whole frame.
  std::vector<ReadSeries> finish() && {
    if (!pending_.empty()) fail(ErrorCode::Corrupt, "a remote read ended inside a frame");
    return std::move(series_);
  }

 private:
  bool take_frame(std::string_view& stream) {
    // A length and a checksum fit in this many bytes, and no frame with a series in it is shorter.
    constexpr std::size_t kLongestHead = 14;
    if (stream.size() < kLongestHead) return false;
    std::string_view frame = stream;
    const std::uint64_t length = take_varint(frame);
    if (length > kFrameBytesLimit) fail(ErrorCode::Corrupt, "a frame of a remote read is too long");
    std::uint32_t checksum = 0;
    if (frame.size() < sizeof checksum + length) return false;
    std::memcpy(&checksum, frame.data(), sizeof checksum);
    const std::string_view payload = frame.substr(sizeof checksum, length);
    if (crc32c::Crc32c(payload) != std::byteswap(checksum)) {
      fail(ErrorCode::Corrupt, "a frame of a remote read fails its checksum");
    }
    read_payload(payload);
    stream = frame.substr(sizeof checksum + length);
    return true;
  }

  void read_payload(std::string_view payload) {
    std::uint64_t part = 0;
    protobuf::for_each_field(payload, [&](const Field& field) {
      if (field.number == 2) part = static_cast<std::uint64_t>(field.integer);
    });
    if (part >= parts_.size()) protobuf::malformed();
    protobuf::for_each_field(payload, [&](const Field& field) {
      if (field.number == 1) read_series(parts_[part], field.bytes);
    });
  }

  void read_series(const Part& part, std::string_view message) {
    labels_.clear();
    chunks_.clear();
    std::string_view previous_name;
    protobuf::for_each_field(message, [&](const Field& field) {
      if (field.number == 1) read_label(part, field.bytes, previous_name);
      if (field.number == 2) chunks_.push_back(read_chunk(field.bytes));
    });
    // A long series goes on in the next frame.
    if (series_.empty() || series_.back().query != part.query || series_.back().labels != labels_) {
      series_.push_back({part.query, labels_});
    }
    series_.back().chunks.append_range(chunks_ | std::views::as_rvalue);
  }

  void read_label(const Part& part, std::string_view message, std::string_view& previous_name) {
    promql::Label label;
    protobuf::for_each_field(message, [&](const Field& field) {
      if (field.number == 1) label.name = field.bytes;
      if (field.number == 2) label.value = field.bytes;
    });
    if (!promql::is_supported_label(label.name, label.value) || label.value.empty() || label.name <= previous_name) {
      fail(ErrorCode::Unsupported, "a series has a reserved, binary, empty or unsorted label");
    }
    previous_name = label.name;
    if (!std::ranges::contains(part.added_labels, label.name)) labels_.append(label.name, label.value);
  }

  static XorChunk read_chunk(std::string_view message) {
    Interval times{0, 0};
    std::int64_t encoding = 0;
    std::string_view data;
    protobuf::for_each_field(message, [&](const Field& field) {
      if (field.number == 1) times.from = field.integer;
      if (field.number == 2) times.to = field.integer;
      if (field.number == 3) encoding = field.integer;
      if (field.number == 4) data = field.bytes;
    });
    if (encoding != kXorEncoding)
      fail(ErrorCode::Unsupported, "a series holds native histograms, or an unknown encoding");
    return {times, data};
  }

  std::span<const Part> parts_;
  std::string pending_;
  std::vector<ReadSeries> series_;
  promql::Labels labels_;
  std::vector<XorChunk> chunks_;
};

}  // namespace

std::vector<ReadSeries> RemoteReader::read(std::span<const ReadQuery> queries, const ServerConfig& config,
                                           const Cancellation& cancellation) {
  const Instant began = Clock::now();
  ++meters_.reads;
  exports_ = config.exports;
  std::vector<ReadSeries> series =
      config.exports ? read_export(upstream_, queries, bytes_limit_, series_limit_, meters_, cancellation)
                     : stream(queries, config, cancellation);
  admitted_at_ = std::max(admitted_at_.load(), began);
  return series;
}

std::vector<ReadSeries> RemoteReader::stream(std::span<const ReadQuery> queries, const ServerConfig& config,
                                             const Cancellation& cancellation) {
  std::vector<Part> parts;
  for (std::size_t query = 0; query < queries.size(); ++query) {
    parts.append_range(split_by_external_labels(query, queries[query].matchers, config));
  }
  http::Response response = upstream_.send(encode_request(queries, parts), cancellation);
  Upstream::require_success(response, kPath);
  if (!response.headers.get("Content-Type").starts_with("application/x-streamed-protobuf")) {
    fail(ErrorCode::Unsupported, "the upstream does not stream its remote read");
  }
  FrameReader frames(parts);
  std::vector<promql::Claim> claims;
  meters_.read_bytes += Upstream::read_samples(response, bytes_limit_, cancellation, [&](std::string_view piece) {
    claims.emplace_back(piece.size(), 1);
    frames.add(piece);
    Settings::check_series(frames.series(), series_limit_);
  });
  return std::move(frames).finish();
}

Instant RemoteReader::confirm_access(Instant not_before, Time near, const Cancellation& cancellation) {
  if (admitted_at_.load() >= not_before) return admitted_at_;
  const auto turn = cancellation.lock(confirming_);
  if (admitted_at_.load() >= not_before) return admitted_at_;
  const ReadQuery nothing{{{.name = std::string(promql::kMetricName), .value = "precis_access_check"}}, {near, near}};
  read({&nothing, 1}, {.exports = exports_}, cancellation);
  return admitted_at_;
}

}  // namespace precis::metrics
