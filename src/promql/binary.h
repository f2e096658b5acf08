#pragma once

#include "promql/matrix.h"

namespace precis::promql {

// Evaluates a binary expression from the values of its operands. Fails where the upstream would.
Matrix combine(const Expr& binary, Matrix left, Matrix right, const Dialect& dialect);

}  // namespace precis::promql
