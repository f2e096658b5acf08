#pragma once

#include <cstdint>
#include <exception>
#include <expected>
#include <string>
#include <type_traits>
#include <utility>

namespace precis {

enum class ErrorCode : std::uint8_t {
  InvalidArgument,
  Unsupported,  // Valid input that precis cannot reproduce exactly.
  Undecided,    // Last bits that precis cannot know would decide the outcome.
  Corrupt,
  Unavailable,
  TooLarge,
  Cancelled,
};

struct Error {
  ErrorCode code;
  std::string message;
};

template <class T>
using Result = std::expected<T, Error>;

// Deep code unwinds with `fail`; the entry point of each job turns that into a Result with `attempt`.
struct Failure : std::exception {
  explicit Failure(Error cause) : error(std::move(cause)) {}
  const char* what() const noexcept override { return error.message.c_str(); }
  Error error;
};

[[noreturn]] inline void fail(ErrorCode code, std::string message) { throw Failure({code, std::move(message)}); }

template <class Work>
[[nodiscard]] Result<std::invoke_result_t<Work>> attempt(Work work) {
  try {
    if constexpr (std::is_void_v<std::invoke_result_t<Work>>) {
      work();
      return {};
    } else {
      return work();
    }
  } catch (Failure& failure) {
    return std::unexpected(std::move(failure.error));
  }
}

template <class T>
T value_or_fail(Result<T> result) {
  if (!result) throw Failure(std::move(result.error()));
  return *std::move(result);
}

}  // namespace precis
