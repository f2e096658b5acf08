#pragma once

#include "base/error.h"
#include "promql/ast.h"

namespace precis::promql {

// The type of a node whose arguments have theirs, or why it has none.
Result<Type> check_types(const Expr& expr);

}  // namespace precis::promql
