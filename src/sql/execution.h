#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace precis::sql {

// Strict ignores prices, and makes an error of each read of raw rows.
enum class Mode : std::uint8_t { Auto, Strict, Raw };
inline constexpr std::array<std::string_view, 3> kModeNames{"auto", "strict", "raw"};

// How a statement was answered.
struct Execution {
  bool used_state = false;
  std::size_t reused = 0;     // Segments that state stood in for.
  std::size_t built = 0;      // Segments whose rows were read.
  std::size_t offloaded = 0;  // Those of them that a cluster read.
  std::string reason{};       // Why no view served a read of a table, if there was such a read.
  std::string accuracy = "exact";
  std::vector<std::string> explanation{};

  std::string_view name() const { return used_state && (reused > 0 || offloaded == 0) ? "summary" : "raw"; }
};

}  // namespace precis::sql
