#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "promql/ast.h"

// VictoriaMetrics's language, which holds nearly all of PromQL's syntax and has no types.
namespace precis::promql::metricsql {

// A duration, of which a part may count the request's steps, as in `5i`.
struct Span {
  double millis = 0;
  double steps = 0;

  Millis at(Millis step) const;
};

struct Node {
  enum class Kind : std::uint8_t { Number, Duration, String, Selector, Rollup, Call, Aggregate, Binary };

  Kind kind = Kind::Number;
  std::string text{};  // A string's value, or in lower case the name of a function or an operator.
  std::vector<Node> args{};
  double number = 0;
  Span span{};
  std::vector<Matchers> alternatives{};  // Of a selector. Their regular expressions are not compiled.

  // A rollup is `args[0][window:step] offset offset @ args[1]`.
  std::optional<Span> window{};
  std::optional<Span> step{};
  Span offset{};
  bool is_subquery = false;

  std::optional<Grouping> grouping{};  // by, without, on or ignoring.
  bool joins = false;                  // group_left or group_right.
  bool returns_bool = false;
  bool keeps_names = false;
  bool has_limit = false;

  std::string_view spelling{};  // Of an argument outside any template: its part of the query's text.
  std::size_t height = 0;
  std::size_t weight = 1;  // Roughly its size, in nodes.
};

// Expands WITH templates. It checks names of functions and their arguments no further than it must to read them.
Result<Node> parse(std::string_view query);

}  // namespace precis::promql::metricsql
