#include "metrics/write_request.h"

#include <snappy.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <numeric>
#include <ranges>

#include "metrics/protobuf.h"
#include "promql/labels.h"

namespace precis::metrics {
namespace {

using protobuf::Field;

// Prometheus sends 2,000 samples at a time, in about 300 kB.
constexpr std::size_t kMessageBytesLimit = 64 << 20;
constexpr std::size_t kItemLimit = 4'000'000;
constexpr std::size_t kLabelLimit = 1024;

void require_within(std::size_t size, std::size_t limit, const char* what) {
  if (size > limit) [[unlikely]] {
    fail(ErrorCode::TooLarge, "a remote write may hold at most " + std::to_string(limit) + " " + what);
  }
}

// Most names differ in their first letter, which spares a call.
bool precedes(std::string_view left, std::string_view right) {
  const auto first = [](std::string_view name) { return name.empty() ? -1 : static_cast<unsigned char>(name.front()); };
  return first(left) != first(right) ? first(left) < first(right) : left < right;
}

// Narrow counters let the compiler look at many bytes at once.
std::size_t zeros_in(std::string_view text) {
  std::size_t zeros = 0;
  for (const auto part : text | std::views::chunk(std::numeric_limits<std::uint8_t>::max())) {
    std::uint8_t found = 0;
    for (const char letter : part) found += letter == '\0' ? 1 : 0;
    zeros += found;
  }
  return zeros;
}

std::string uncompressed(std::string_view body) {
  std::size_t size = 0;
  std::string message;
  const bool has_size = snappy::GetUncompressedLength(body.data(), body.size(), &size);
  require_within(size, kMessageBytesLimit, "bytes once it is uncompressed");
  if (!has_size || !snappy::Uncompress(body.data(), body.size(), &message)) {
    fail(ErrorCode::InvalidArgument, "the body is not in snappy's block format");
  }
  return message;
}

}  // namespace

class WriteBatch::Parser {
 public:
  explicit Parser(WriteBatch& batch) : batch_(batch) {}

  void read_v1(std::string_view message) {
    protobuf::for_each_field(message, [&](const Field& series) {
      if (series.number != 1) return;
      protobuf::for_each_field(series.bytes, [&](const Field& field) {
        if (field.number == 1) read_label(field.bytes);
        if (field.number == 2) read_sample(field.bytes);
        if (field.number == 4) ++histograms_;
      });
      end_series();
    });
  }

  void read_v2(std::string_view message) {
    protobuf::for_each_field(message, [&](const Field& field) {
      if (field.number == 4) symbols_.push_back(field.bytes);
      require_within(symbols_.size(), kItemLimit, "symbols");
    });
    protobuf::for_each_field(message, [&](const Field& series) {
      if (series.number != 5) return;
      protobuf::for_each_field(series.bytes, [&](const Field& field) {
        if (field.number == 1) read_references(field);
        if (field.number == 2) read_sample(field.bytes);
        if (field.number == 3) ++histograms_;
      });
      if (pending_name_) protobuf::malformed();
      end_series();
    });
  }

 private:
  void add_label(promql::Label label) {
    if (!label.value.empty()) labels_.push_back(label);
    require_within(labels_.size(), kLabelLimit, "labels for one series");
  }

  void read_label(std::string_view message) {
    promql::Label label;
    protobuf::for_each_field(message, [&](const Field& field) {
      if (field.number == 1) label.name = field.bytes;
      if (field.number == 2) label.value = field.bytes;
    });
    add_label(label);
  }

  // Protobuf lets a sender pack them or not.
  void read_references(const Field& field) {
    if (field.is_number) add_reference(static_cast<std::uint64_t>(field.integer));
    for (std::string_view packed = field.bytes; !packed.empty();) add_reference(take_varint(packed));
  }

  void add_reference(std::uint64_t symbol) {
    if (symbol >= symbols_.size()) protobuf::malformed();
    if (pending_name_) {
      add_label({*std::exchange(pending_name_, std::nullopt), symbols_[symbol]});
    } else {
      pending_name_ = symbols_[symbol];
    }
  }

  void read_sample(std::string_view message) {
    summary::Sample sample{0, 0};
    protobuf::for_each_field(message, [&](const Field& field) {
      if (field.number == 1 && field.bytes.size() != sizeof sample.value) protobuf::malformed();
      if (field.number == 1) std::memcpy(&sample.value, field.bytes.data(), sizeof sample.value);
      if (field.number == 2) sample.time = std::clamp(field.integer, kEarliest, kLatest);
    });
    batch_.samples_.push_back(sample);
    require_within(batch_.samples_.size(), kItemLimit, "samples");
  }

  // Says whether each name then stands once.
  bool sort_labels() {
    const auto is_ascending = [&] {
      return std::ranges::adjacent_find(labels_, std::not_fn(precedes), &promql::Label::name) == labels_.end();
    };
    if (is_ascending()) return true;
    std::ranges::sort(labels_, {}, &promql::Label::name);
    return is_ascending();
  }

  void write_labels(Ends& ends) {
    std::string& out = batch_.labels_;
    const std::size_t start = out.size();
    std::size_t size = 0;
    for (const auto [name, value] : labels_) size += name.size() + value.size() + 2;
    require_within(start + size, kMessageBytesLimit, "bytes of labels");
    out.resize(start + size);
    char* const first = out.data() + start;
    for (char* next = first; const auto [name, value] : labels_) {
      next = std::ranges::copy(name, next).out + 1;
      if (name == promql::kMetricName) {
        ends.name_at = static_cast<std::uint32_t>(next - first);
        ends.name_size = static_cast<std::uint32_t>(value.size());
      }
      next = std::ranges::copy(value, next).out + 1;
    }
    if (zeros_in({first, size}) == 2 * labels_.size()) return;
    out.resize(start);
    ends = {};
  }

  void end_series() {
    Ends ends;
    if (sort_labels() && !labels_.empty() && !labels_.front().name.empty()) write_labels(ends);
    labels_.clear();
    ends.labels = static_cast<std::uint32_t>(batch_.labels_.size());
    ends.samples = static_cast<std::uint32_t>(batch_.samples_.size());
    ends.histograms = std::exchange(histograms_, 0);
    batch_.ends_.push_back(ends);
    require_within(batch_.size(), kItemLimit, "series");
  }

  WriteBatch& batch_;
  std::vector<std::string_view> symbols_;
  // Of the series at hand.
  std::vector<promql::Label> labels_;
  std::optional<std::string_view> pending_name_;
  std::uint32_t histograms_ = 0;
};

std::size_t WriteRequest::working_bytes() const {
  std::size_t size = 0;
  snappy::GetUncompressedLength(compressed.data(), compressed.size(), &size);
  // Version 2.0 names each text once, however many series have it.
  return size > kMessageBytesLimit ? 0 : size * (protocol == WriteProtocol::V1 ? 2 : 8);
}

WriteBatch::WriteBatch(const WriteRequest& request) {
  const std::string message = uncompressed(request.compressed);
  labels_.reserve(message.size());
  const Result<void> parsed = attempt([&] {
    Parser parser(*this);
    request.protocol == WriteProtocol::V1 ? parser.read_v1(message) : parser.read_v2(message);
  });
  if (parsed) return;
  if (parsed.error().code == ErrorCode::TooLarge) throw Failure(parsed.error());
  fail(ErrorCode::InvalidArgument, "the body is not a well-formed remote write");
}

std::uint64_t Receipt::accepted() const {
  return std::reduce(samples.begin(), samples.begin() + std::to_underlying(Fate::Late));
}

std::uint64_t Receipt::refused() const { return std::reduce(samples.begin(), samples.end()) - accepted(); }

void Receipt::count_in(Meters& meters) const {
  for (std::size_t fate = 0; fate < samples.size(); ++fate) meters.pushed_samples[fate] += samples[fate];
}

}  // namespace precis::metrics
