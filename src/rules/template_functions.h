#pragma once

#include <limits>

#include "rules/template_value.h"

namespace precis::rules::templates {

struct Function {
  static constexpr std::size_t kAnyNumber = std::numeric_limits<std::size_t>::max();

  std::string_view name;
  std::size_t least_arguments;
  std::size_t most_arguments;
  Value (*call)(Values arguments, const Template::Context& context);
};

// Null if there is none.
const Function* find_function(std::string_view name);

}  // namespace precis::rules::templates
