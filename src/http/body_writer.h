#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "http/message.h"

namespace precis::http {

enum class Encoding : std::uint8_t { Identity, Gzip };

Encoding accepted_encoding(const Headers& request_headers);

// Deflate blocks that end on a byte and refer to nothing before them, so that any gzip body can take them in.
std::string deflate_alone(std::string_view text);

// Assembles a body from text, of which parts may have been compressed ahead of time.
class BodyWriter {
 public:
  explicit BodyWriter(Encoding encoding);

  Encoding encoding() const { return encoding_; }
  void reserve(std::size_t bytes) { body_.reserve(bytes); }

  void append(std::string_view text);
  // `deflated` is deflate_alone(text); only a gzip body reads it.
  void append(std::string_view text, std::string_view deflated);

  std::string finish() &&;

 private:
  void flush();
  void add_to_checksum(std::string_view text);

  Encoding encoding_;
  std::string body_;
  std::string pending_;
  std::uint32_t checksum_ = 0;
  std::uint32_t length_ = 0;
};

}  // namespace precis::http
