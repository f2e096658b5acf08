#pragma once

#include <string>

#include "promql/ast.h"

namespace precis::promql {

// PromQL that parses to the same tree. Spellings of one expression print alike, so the text can serve as its key.
std::string print(const Expr& expr);
std::string print(const Matcher& matcher);
std::string print(const Matchers& matchers);

}  // namespace precis::promql
