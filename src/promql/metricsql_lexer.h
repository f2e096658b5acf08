#pragma once

#include "promql/metricsql.h"

namespace precis::promql::metricsql {

struct Token {
  enum class Kind : std::uint8_t { End, Word, Number, Duration, String, Symbol };

  Kind kind = Kind::End;
  std::size_t position = 0;
  std::size_t end = 0;
  std::string text{};  // A word or a string has lost its escapes.
  double number = 0;
  Span span{};
};

// The last token is the end. Fails on text that is not MetricsQL.
std::vector<Token> tokenize(std::string_view query);

}  // namespace precis::promql::metricsql
