#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <optional>
#include <string_view>

namespace precis {

inline constexpr std::size_t kLargestSmallBlock = 256;

// What an allocation really takes. A small one is rounded up to one of four sizes between each two powers of two.
constexpr std::size_t allocated_bytes(std::size_t asked) {
  if (asked > kLargestSmallBlock) return (asked + sizeof(std::size_t) + 15) / 16 * 16;
  const std::size_t unit = std::max<std::size_t>(std::bit_floor(asked) / 4, 16);
  return (asked + unit - 1) & ~(unit - 1);
}

// A positive number of bytes, such as 512MiB, 1.5GB or 4096.
std::optional<std::uint64_t> parse_size(std::string_view text);

}  // namespace precis
