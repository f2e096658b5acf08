#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string_view>
#include <utility>

namespace precis::metrics {

enum class Holding : std::uint8_t { Samples, Panes, Steps, Series, Queries };
inline constexpr std::array<std::string_view, 5> kHoldingNames{"samples", "panes", "steps", "series", "queries"};

// What became of a pushed sample. From Late on, it was refused.
enum class Fate : std::uint8_t { Stored, Repeated, Unplanned, Late, Future, Conflicting, Histogram, BadLabels, NoRoom };
inline constexpr std::array<std::string_view, 9> kFateNames{
    "stored", "repeated", "unplanned", "late", "future", "conflicting", "histogram", "bad_labels", "no_room"};

// Counts of the whole process.
struct Meters {
  std::array<std::atomic<std::size_t>, kHoldingNames.size()> bytes{};
  std::atomic<std::size_t> series = 0;
  std::atomic<std::uint64_t> evictions = 0;
  std::atomic<std::uint64_t> reads = 0;
  std::atomic<std::uint64_t> tail_reads = 0;
  std::atomic<std::uint64_t> spared_reads = 0;
  std::array<std::atomic<std::uint64_t>, kFateNames.size()> pushed_samples{};
  std::atomic<std::uint64_t> disk_failures = 0;
  std::atomic<std::uint64_t> read_bytes = 0;
  std::atomic<std::uint64_t> rechecks = 0;
  std::atomic<std::uint64_t> background_runs = 0;
  std::atomic<std::uint64_t> delegated_queries = 0;
  std::atomic<std::uint64_t> audits = 0;
  std::atomic<std::uint64_t> audit_changes = 0;
  std::atomic<std::uint64_t> comparisons = 0;
  std::atomic<std::uint64_t> mismatches = 0;

  std::size_t total_bytes() const {
    std::size_t total = 0;
    for (const auto& held : bytes) total += held;
    return total;
  }
};

// One object's share of a gauge, which it gives back when it dies.
class Share {
 public:
  explicit Share(std::atomic<std::size_t>& gauge) : gauge_(gauge) {}
  Share(Meters& meters, Holding kind) : Share(meters.bytes.at(std::to_underlying(kind))) {}
  Share(const Share&) = delete;
  Share& operator=(const Share&) = delete;
  ~Share() { set(0); }

  void set(std::size_t amount) { gauge_ += amount - amount_.exchange(amount); }

 private:
  std::atomic<std::size_t>& gauge_;
  std::atomic<std::size_t> amount_ = 0;
};

}  // namespace precis::metrics
