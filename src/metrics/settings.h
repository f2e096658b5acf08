#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/error.h"
#include "base/time.h"

namespace precis::metrics {

struct Settings {
  Millis max_staleness = kSecond;
  // Set by the user, it replaces what the upstream says of how late a sample may arrive.
  std::optional<Millis> allowed_lateness;
  std::uint64_t memory_limit = std::uint64_t{1} << 30;
  std::string data_folder{};           // Empty: state is kept in memory only.
  std::string upstream_url{};          // State on disk belongs to one.
  std::size_t max_series = 1'000'000;  // In one read of the upstream, or one of its answers.

  static void check_series(std::size_t count, std::size_t most) {
    if (count > most)
      fail(ErrorCode::TooLarge, "more than " + std::to_string(most) + " series match; see --max-series");
  }
};

}  // namespace precis::metrics
