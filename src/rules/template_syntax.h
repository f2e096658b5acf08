#pragma once

#include <array>
#include <vector>

#include "rules/template_functions.h"

namespace precis::rules {
namespace templates {

// The variables that every template begins with, in the order of their slots.
inline constexpr std::array<std::string_view, 5> kGivenVariables{"$", "$labels", "$externalLabels", "$externalURL",
                                                                 "$value"};

// `a | f b` is stored as the call `f b a`.
struct Term {
  enum class Kind : std::uint8_t { Constant, Dot, Variable, Field, Group, Call };

  Kind kind = Kind::Constant;
  Value constant{};  // Of a field, its name.
  std::size_t slot = 0;
  const Function* function = nullptr;
  std::vector<Term> arguments{};  // Of a field, its owner; of a group, what stands in its parentheses.
};

struct Statement {
  enum class Kind : std::uint8_t { Print, Assign, If, With, Range, Break, Continue };

  Kind kind = Kind::Print;
  Term term{};
  std::vector<std::size_t> slots{};  // The variables that it sets. Of two, the first takes a range's key.
  std::vector<Statement> body{};
  std::vector<Statement> otherwise{};
};
using Statements = std::vector<Statement>;

}  // namespace templates

struct Template::Syntax {
  templates::Statements statements;
  std::size_t slots = 0;
  bool runs_queries = false;

  static Syntax parse(std::string_view text);
};

}  // namespace precis::rules
