#pragma once

#include "promql/ast.h"
#include "promql/value.h"

namespace precis::promql {

// For an arithmetic operator.
Value apply(Operator op, Value left, Value right);
// For a comparison. Fails if the values are too close to call.
bool compare(Operator op, Value left, Value right);

}  // namespace precis::promql
