#include "postgres/wire.h"

#include <algorithm>

namespace precis::postgres {
namespace {

constexpr std::size_t kPieceBytes = 32 << 10;
constexpr std::size_t kShortBytes = 10'000;
constexpr std::size_t kLongestReport = 4000;

std::size_t short_length(std::size_t length) {
  if (length > kShortBytes) refuse(state::kProtocolViolation, "this port speaks the Postgres protocol");
  return length;
}

}  // namespace

void put_text(std::string& out, std::string_view text) {
  out += text.substr(0, text.find('\0'));
  out += '\0';
}

std::string Wire::take(std::size_t count) {
  std::string bytes;
  while (bytes.size() < count) {
    if (taken_ == input_.size()) {
      input_.resize(reads_ahead_ ? kPieceBytes : count - bytes.size());
      // Nothing is left to take if the read fails.
      taken_ = input_.size();
      input_.resize(read_some(input_.data(), input_.size()));
      taken_ = 0;
    }
    const std::size_t part = std::min(count - bytes.size(), input_.size() - taken_);
    bytes.append(input_, taken_, part);
    taken_ += part;
  }
  return bytes;
}

std::size_t Wire::take_length() {
  const auto length = Reader(take(sizeof(std::int32_t))).number<std::int32_t>();
  if (length < 4) refuse(state::kProtocolViolation, "a message has an impossible length");
  return static_cast<std::size_t>(length) - sizeof length;
}

std::string Wire::receive_first() { return take(short_length(take_length())); }

Message Wire::receive_short() {
  const char type = take(1)[0];
  return {type, take(short_length(take_length()))};
}

Message Wire::receive(std::size_t limit) {
  reads_ahead_ = true;
  const char type = take(1)[0];
  std::size_t length = take_length();
  if (length <= limit) return {type, take(length)};
  while (length > 0) length -= take(std::min(length, kPieceBytes)).size();
  return {.type = type, .too_long = true};
}

void Wire::send(char type, std::string_view body) {
  output_ += type;
  put<std::int32_t>(output_, body.size() + sizeof(std::int32_t));
  output_ += body;
  if (output_.size() >= kPieceBytes) flush();
}

void Wire::report(std::string_view severity, std::string_view code, std::string_view message) {
  std::size_t length = std::min(message.size(), kLongestReport);
  while (length > 0 && length < message.size() && (message[length] & 0xC0) == 0x80) --length;
  std::string body;
  for (const auto& [field, text] :
       {std::pair{'S', severity}, {'V', severity}, {'C', code}, {'M', message.substr(0, length)}}) {
    body += field;
    put_text(body, text);
  }
  send(severity == "NOTICE" ? 'N' : 'E', body + '\0');
}

void Wire::flush() {
  if (!output_.empty()) write(output_);
  output_.clear();
  if (output_.capacity() > 4 * kPieceBytes) output_.shrink_to_fit();
}

}  // namespace precis::postgres
