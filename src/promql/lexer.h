#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "promql/dialect.h"

namespace precis::promql {

struct Token {
  enum class Kind : std::uint8_t { End, Word, Number, Duration, String, Symbol };

  Kind kind = Kind::End;
  std::size_t position = 0;
  std::string text{};  // For a string, its value.
  double number = 0;   // For a duration, its seconds.
};

// The last token is the end. Fails on text that is not PromQL.
std::vector<Token> tokenize(std::string_view query, const Dialect& dialect);

// The text after each `#`, as far as the query can be read.
std::vector<std::string_view> comments_in(std::string_view query);

// "line:column", from 1, as Prometheus counts them.
std::string locate(std::string_view query, std::size_t position);
[[noreturn]] void syntax_error(std::string_view query, std::size_t position, std::string_view cause);

}  // namespace precis::promql
