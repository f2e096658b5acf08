#pragma once

#include "promql/matrix.h"

// Functions that work on whole series and their labels, not on single values.
namespace precis::promql {

// Both change labels only, and may leave rows with the same ones.
void label_replace(const Expr& call, Matrix& input, const Dialect& dialect);
void label_join(const Expr& call, Matrix& input, const Dialect& dialect);
// Fails unless a function may make or read a label of this name.
void check_label_name(const std::string& name, const Dialect& dialect);
// Go's replacements: $1, $name, ${name} and $$. A malformed reference stays as it is.
std::string expand_groups(std::string_view pattern, const re2::RE2& regex, std::span<const std::string_view> groups);

// A 1 at each step at which `input`, the value of `argument`, has nothing.
Matrix absent(const Expr& argument, const Matrix& input);
Matrix to_scalar(const Matrix& input);
// Orders a single step by value, NaN last.
Matrix sort_rows(FunctionId function, Matrix input);

}  // namespace precis::promql
