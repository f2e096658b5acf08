#pragma once

#include <string_view>

#include "base/error.h"
#include "promql/ast.h"

namespace precis::promql {

inline constexpr std::size_t kQueryBytesLimit = 256 << 10;
inline constexpr std::size_t kNestingLimit = 200;

// Parses and type-checks. It accepts nothing that a server of this dialect refuses. Where versions differ in ways
// that the dialect does not record, it refuses, and the query is forwarded.
Result<Expr> parse(std::string_view query, const Dialect& dialect);

}  // namespace precis::promql
