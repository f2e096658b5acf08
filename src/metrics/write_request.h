#pragma once

#include <array>
#include <string>
#include <vector>

#include "metrics/meters.h"
#include "summary/summary.h"

namespace precis::metrics {

enum class WriteProtocol : std::uint8_t { V1, V2 };

// A remote write as it was sent.
struct WriteRequest {
  static constexpr std::size_t kBytesLimit = 32 << 20;

  WriteProtocol protocol;
  std::string_view compressed;

  // About how much memory its decoding takes.
  std::size_t working_bytes() const;
};

struct WrittenSeries {
  std::string_view
      labels;  // As in promql::Labels. Empty if a name is missing or repeated, or a text holds a zero byte.
  std::string_view name;
  summary::Samples samples;
  std::size_t histograms;
};

// The series of a remote write. Exemplars and metadata are left out.
class WriteBatch {
 public:
  // Fails as an invalid argument on a malformed request, and as too large past a limit.
  explicit WriteBatch(const WriteRequest& request);

  std::size_t size() const { return ends_.size() - 1; }
  WrittenSeries operator[](std::size_t index) const {
    const Ends& from = ends_[index];
    const Ends& to = ends_[index + 1];
    const std::string_view labels(labels_.data() + from.labels, to.labels - from.labels);
    return {labels, labels.substr(to.name_at, to.name_size),
            summary::Samples(samples_).subspan(from.samples, to.samples - from.samples), to.histograms};
  }

 private:
  class Parser;
  struct Ends {
    std::uint32_t labels = 0;
    std::uint32_t samples = 0;
    std::uint32_t name_at = 0;
    std::uint32_t name_size = 0;
    std::uint32_t histograms = 0;
  };

  std::string labels_;
  std::vector<summary::Sample> samples_;
  std::vector<Ends> ends_{1};
};

// What became of the samples of one request.
struct Receipt {
  std::array<std::uint64_t, kFateNames.size()> samples{};
  std::string first_refusal{};  // Which sample, and why.

  std::uint64_t& operator[](Fate fate) { return samples[std::to_underlying(fate)]; }
  std::uint64_t accepted() const;
  std::uint64_t refused() const;
  void count_in(Meters& meters) const;
};

}  // namespace precis::metrics
