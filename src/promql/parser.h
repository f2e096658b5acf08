#pragma once

#include <optional>
#include <string_view>

#include "base/error.h"
#include "promql/ast.h"

namespace precis::promql {

inline constexpr std::size_t kQueryBytesLimit = 256 << 10;
inline constexpr std::size_t kNestingLimit = 200;

// What a request adds to the meaning of its query's text.
struct Setting {
  Millis step = 0;  // For step(), and `range` for range(). Both are zero in an instant query.
  Millis range = 0;
  Millis lookback = 0;  // Zero for the server's own.

  bool operator==(const Setting&) const = default;
  friend std::size_t hash_value(const Setting& setting) {
    return static_cast<std::size_t>(setting.step ^ setting.range ^ setting.lookback);
  }
};

// Parses and type-checks. It accepts nothing that a server of this dialect refuses. Where versions differ in ways
// that the dialect does not record, it refuses, and the query is forwarded. So it does with step() and range() if
// there is no setting.
Result<Expr> parse(std::string_view query, const Dialect& dialect, std::optional<Setting> setting = std::nullopt);

// Gives each node its id. Returns how many there are.
std::size_t number_nodes(Expr& expr, std::size_t first = 0);

}  // namespace precis::promql
