#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/error.h"

// Seven bits to a byte, lowest first, as in protobuf.
namespace precis {

inline void put_varint(std::string& out, std::uint64_t value) {
  for (; value > 0x7F; value >>= 7) out += static_cast<char>(value | 0x80);
  out += static_cast<char>(value);
}

inline std::uint64_t take_varint(std::string_view& in) {
  std::uint64_t value = 0;
  for (std::size_t index = 0; index < 10 && index < in.size(); ++index) {
    const auto byte = static_cast<std::uint8_t>(in[index]);
    value |= std::uint64_t{byte & 0x7FU} << (7 * index);
    if (byte < 0x80) {
      in.remove_prefix(index + 1);
      return value;
    }
  }
  fail(ErrorCode::Corrupt, "an encoded number is cut short or too long");
}

}  // namespace precis
