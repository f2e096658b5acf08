#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "promql/functions.h"
#include "promql/matcher.h"

namespace precis::promql {

// clang-format off
enum class Operator : std::uint8_t {
  Add, Subtract, Multiply, Divide, Modulo, Power, Atan2,
  Equal, NotEqual, Less, LessEqual, Greater, GreaterEqual,
  And, Or, Unless,
};
inline constexpr std::array<std::string_view, 16> kOperatorNames{
  "+", "-", "*", "/", "%", "^", "atan2",
  "==", "!=", "<", "<=", ">", ">=",
  "and", "or", "unless",
};

enum class Aggregator : std::uint8_t {
  Sum, Avg, Count, Min, Max, Group, Stddev, Stdvar, Quantile, Topk, Bottomk, CountValues,
};
inline constexpr std::array<std::string_view, 12> kAggregatorNames{
  "sum", "avg", "count", "min", "max", "group", "stddev", "stdvar", "quantile", "topk", "bottomk", "count_values",
};
// clang-format on

constexpr bool is_comparison(Operator op) { return op >= Operator::Equal && op <= Operator::GreaterEqual; }
constexpr bool is_set_operator(Operator op) { return op >= Operator::And; }
constexpr bool is_ranking(Aggregator op) { return op == Aggregator::Topk || op == Aggregator::Bottomk; }

// `by` and `on` keep the listed labels; `without` and `ignoring` keep all others but the metric's name.
struct Grouping {
  enum class Kind : std::uint8_t { Only, Except };
  Kind kind = Kind::Only;
  std::vector<std::string> names{};  // Sorted.

  bool keeps(std::string_view name) const {
    const bool listed = std::ranges::contains(names, name);
    return kind == Kind::Only ? listed : !listed && name != kMetricName;
  }
};

// The `offset` and `@` modifiers.
struct Shift {
  enum class Anchor : std::uint8_t { None, Fixed, Start, End };
  Millis offset = 0;
  Anchor anchor = Anchor::None;
  Time at = 0;
};

struct Number {
  double value;
};
struct String {
  std::string value;
};
struct Selector {
  Matchers matchers;  // Sorted.
  Millis range = 0;   // Zero for an instant selector.
  Shift shift{};
  Millis lookback = 0;  // The request's own, for an instant selector.

  // How far back from its time it reads.
  Millis depth(const Dialect& dialect) const {
    if (range != 0) return range;
    return lookback != 0 ? lookback : dialect.lookback;
  }
};
struct Subquery {
  Millis range;
  Millis step;
  Shift shift{};
};
struct Call {
  const Function* function;
  bool keeps_name = false;  // Where PromQL would drop it and MetricsQL does not.

  // For a function of a window.
  bool leaves_name() const {
    return keeps_name || function->id == FunctionId::LastOverTime || function->id == FunctionId::FirstOverTime;
  }
};
// Its vector is the last argument, after any parameter.
struct Aggregate {
  Aggregator op;
  Grouping grouping{};
};
struct Binary {
  enum class Many : std::uint8_t { Neither, Left, Right };
  Operator op;
  bool returns_bool = false;
  Grouping matching{Grouping::Kind::Except};
  Many many = Many::Neither;
  std::vector<std::string> included{};  // Labels taken from the other side.
};
struct Unary {
  bool negates;
};

struct Expr {
  std::variant<Number, String, Selector, Subquery, Call, Aggregate, Binary, Unary> node;
  Type type = Type::Vector;
  std::vector<Expr> args{};
  std::size_t position = 0;  // Where it begins in the query's text.
  std::size_t id = 0;        // Its place in the tree, counting a node before its arguments.

  template <class Node>
  const Node* as() const {
    return std::get_if<Node>(&node);
  }
  template <class Node>
  const Node& get() const {
    return std::get<Node>(node);
  }
  bool calls(FunctionId function) const { return as<Call>() != nullptr && get<Call>().function->id == function; }
  // Null unless it is a selector or a subquery.
  const Shift* shift() const {
    if (const auto* selector = as<Selector>()) return &selector->shift;
    return as<Subquery>() != nullptr ? &get<Subquery>().shift : nullptr;
  }

  // The first node of this tree that passes the test, or null.
  template <class Test>
  const Expr* find(const Test& test) const {
    if (test(*this)) return this;
    for (const Expr& argument : args) {
      if (const Expr* found = argument.find(test)) return found;
    }
    return nullptr;
  }
};

}  // namespace precis::promql
