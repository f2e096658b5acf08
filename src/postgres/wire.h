#pragma once

#include <bit>
#include <concepts>
#include <cstdint>
#include <cstring>
#include <exception>
#include <string>
#include <string_view>

// The messages of Postgres's protocol, version 3.0: a letter, a length, and big-endian fields.
namespace precis::postgres {

// The SQLSTATE codes that precis gives, by which drivers choose an exception's class.
namespace state {
inline constexpr const char* kNotice = "00000";
inline constexpr const char* kProtocolViolation = "08P01";
inline constexpr const char* kUnsupported = "0A000";
inline constexpr const char* kOutOfRange = "22003";
inline constexpr const char* kBadSetting = "22023";
inline constexpr const char* kBadText = "22P02";
inline constexpr const char* kBadBinary = "22P03";
inline constexpr const char* kInTransaction = "25001";
inline constexpr const char* kReadOnly = "25006";
inline constexpr const char* kNoTransaction = "25P01";
inline constexpr const char* kFailedTransaction = "25P02";
inline constexpr const char* kNoStatement = "26000";
inline constexpr const char* kNotAdmitted = "28000";
inline constexpr const char* kWrongPassword = "28P01";
inline constexpr const char* kNoPortal = "34000";
inline constexpr const char* kNoSavepoint = "3B001";
inline constexpr const char* kBadStatement = "42000";
inline constexpr const char* kForbidden = "42501";
inline constexpr const char* kSyntax = "42601";
inline constexpr const char* kNoSetting = "42704";
inline constexpr const char* kNoParameter = "42P02";
inline constexpr const char* kPortalExists = "42P03";
inline constexpr const char* kStatementExists = "42P05";
inline constexpr const char* kTooManyConnections = "53300";
inline constexpr const char* kPastLimit = "54000";
inline constexpr const char* kCancelled = "57014";
inline constexpr const char* kShuttingDown = "57P01";
inline constexpr const char* kSystem = "58000";
}  // namespace state

// An error for the client. A Failure that gets as far means that the connection is lost.
struct Refusal : std::exception {
  Refusal(const char* sql_state, std::string cause) : code(sql_state), message(std::move(cause)) {}
  const char* what() const noexcept override { return message.c_str(); }

  const char* code;
  std::string message;
};

[[noreturn]] inline void refuse(const char* code, std::string message) { throw Refusal(code, std::move(message)); }

static_assert(std::endian::native == std::endian::little);

// Each call refuses to read past the end.
class Reader {
 public:
  explicit Reader(std::string_view bytes, const char* code_if_malformed = state::kProtocolViolation)
      : rest_(bytes), code_(code_if_malformed) {}

  std::string_view bytes(std::size_t count) {
    require(count <= rest_.size());
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }
  template <std::integral Number>
  Number number() {
    Number value = 0;
    bytes(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return std::byteswap(value);
  }
  std::string text() {
    std::string taken(bytes(rest_.find('\0')));
    rest_.remove_prefix(1);
    return taken;
  }
  std::string_view rest() { return bytes(rest_.size()); }
  bool at_end() const { return rest_.empty(); }
  void require(bool condition) const {
    if (!condition) refuse(code_, "a message, or a binary value in it, is malformed");
  }

 private:
  std::string_view rest_;
  const char* code_;
};

template <std::integral Number>
void put(std::string& out, std::integral auto value) {
  const Number swapped = std::byteswap(static_cast<Number>(value));
  out.append(reinterpret_cast<const char*>(&swapped), sizeof swapped);
}

void put_text(std::string& out, std::string_view text);

// Puts the length of what `fill` appends before it.
template <class Fill>
void put_sized(std::string& out, Fill fill) {
  const std::size_t start = out.size();
  put<std::int32_t>(out, 0);
  fill();
  const auto length = std::byteswap(static_cast<std::int32_t>(out.size() - start - sizeof(std::int32_t)));
  std::memcpy(&out[start], &length, sizeof length);
}

struct Message {
  char type = 0;
  std::string body{};
  bool too_long = false;  // Its body has been thrown away.
};

// One client's messages. A read or write fails once the connection is lost.
class Wire {
 public:
  virtual ~Wire() = default;

  // It has no letter. Nothing after it is read, since that may be the start of TLS.
  std::string receive_first();
  // Refuses a long one, which a client that has not logged in has no need of.
  Message receive_short();
  Message receive(std::size_t limit);

  void send(char type, std::string_view body = {});
  // `severity` is NOTICE, ERROR or FATAL.
  void report(std::string_view severity, std::string_view code, std::string_view message);
  void flush();

 protected:
  virtual std::size_t read_some(char* into, std::size_t most) = 0;
  virtual void write(std::string_view bytes) = 0;

 private:
  std::string take(std::size_t count);
  std::size_t take_length();

  bool reads_ahead_ = false;
  std::string input_;
  std::size_t taken_ = 0;
  std::string output_;
};

}  // namespace precis::postgres
