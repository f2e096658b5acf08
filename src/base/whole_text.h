#pragma once

#include <istream>
#include <string>
#include <system_error>

#include "base/error.h"

namespace precis {

inline constexpr std::size_t kWholeTextBytes = 64 << 20;

// `text`, and then all that is left of a file. It is read piece by piece, so that a pipe works too.
inline std::string whole_text(std::istream& file, std::string text = "") {
  for (std::string piece(1 << 16, '\0'); file && text.size() <= kWholeTextBytes;) {
    file.read(piece.data(), std::ssize(piece));
    text.append(piece, 0, static_cast<std::size_t>(file.gcount()));
  }
  if (text.size() > kWholeTextBytes) fail(ErrorCode::TooLarge, "it is larger than 64 MiB");
  if (!file.eof()) fail(ErrorCode::Unavailable, std::generic_category().message(errno));
  return text;
}

}  // namespace precis
