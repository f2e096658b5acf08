#pragma once

#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <string_view>

// Each fuzzer defines this.
void fuzz(std::string_view input);

inline void require(bool holds, std::string_view otherwise) {
  if (holds) return;
  std::cerr << otherwise << '\n';
  std::abort();
}

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" [[gnu::used]] inline int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
