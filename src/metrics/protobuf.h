#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/varint.h"

// The little of protobuf that remote read and write use, read in place with no allocation.
namespace precis::metrics::protobuf {

inline void put_number(std::string& out, unsigned field, std::int64_t value) {
  put_varint(out, field << 3);
  put_varint(out, static_cast<std::uint64_t>(value));
}

inline void put_bytes(std::string& out, unsigned field, std::string_view bytes) {
  put_varint(out, field << 3 | 2);
  put_varint(out, bytes.size());
  out += bytes;
}

[[noreturn]] inline void malformed() { fail(ErrorCode::Corrupt, "a remote read holds a malformed message"); }

struct Field {
  std::uint64_t number = 0;
  std::int64_t integer = 0;
  std::string_view bytes{};
  bool is_number = false;
};

template <class Visit>
void for_each_field(std::string_view message, Visit visit) {
  while (!message.empty()) {
    const std::uint64_t tag = take_varint(message);
    Field field{.number = tag >> 3, .is_number = (tag & 7) == 0};
    std::uint64_t length = 0;
    switch (tag & 7) {
      case 0: field.integer = static_cast<std::int64_t>(take_varint(message)); break;
      case 1: length = 8; break;
      case 2: length = take_varint(message); break;
      case 5: length = 4; break;
      default: malformed();
    }
    if (length > message.size()) malformed();
    field.bytes = message.substr(0, length);
    message.remove_prefix(length);
    visit(field);
  }
}

}  // namespace precis::metrics::protobuf
