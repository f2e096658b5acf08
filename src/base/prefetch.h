#pragma once

#include <cstddef>
#include <span>

namespace precis {

// Asks for this memory to be brought into the cache.
inline void prefetch(std::span<const std::byte> memory) {
  constexpr std::size_t kCacheLine = 64;
  for (std::size_t offset = 0; offset < memory.size(); offset += kCacheLine) __builtin_prefetch(&memory[offset]);
}

}  // namespace precis
