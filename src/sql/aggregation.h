#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tables/schema.h"

// The part of a bound plan that a view can stand for, in a form that needs none of DuckDB's headers.
namespace precis::sql {

using tables::Column;

// Gives up on a view, or on an aggregate. The reason reaches the user.
[[noreturn]] inline void decline(const std::string& reason) { fail(ErrorCode::Unsupported, reason); }

// A deterministic expression over one table's columns, with its constants folded and its casts spelled out.
struct Scalar {
  enum class Kind : std::uint8_t { Column, Constant, Cast, Function, Comparison, And, Other };

  Kind kind = Kind::Other;
  std::string type{};
  std::string name{};  // The column, the function, the comparison's operator or the constant's text.
  std::vector<Scalar> operands{};
  std::vector<std::string> pieces{};  // The text before, between and after the operands.
  std::string sql{};                  // Two that have the same text have the same meaning.
  std::string zone{};                 // The time zone that this step depends on, if any.

  // Of a constant. A time is in microseconds since the epoch, and an interval is that and `months`.
  std::optional<double> number{};
  std::optional<std::int64_t> micros{};
  std::int64_t months = 0;
  bool has_nanoseconds = false;
  bool moves = false;  // It depends on the current time.

  // Its text, with other text for its operands.
  std::string with(const std::function<std::string(const Scalar&)>& operand_text) const;
  void visit(const std::function<void(const Scalar&)>& visitor) const;
};

// One call of an aggregate function.
struct Measure {
  // The sum of the squares of the counts of the arguments' values, which SQL spells as one aggregate over another.
  static constexpr const char* kSquaredNorm = "squared_norm";
  // A list of the `places` values of the arguments with the largest total of the last one.
  static constexpr const char* kHeaviestKeys = "heaviest_keys";

  std::string function;  // DuckDB's first name for it.
  std::string type{};
  std::vector<Scalar> arguments{};
  std::optional<Scalar> filter{};
  bool distinct = false;
  std::vector<double> ranks{};  // Of a quantile.
  std::uint64_t places = 0;
  bool may_estimate = false;  // Its value only goes to the result, so that an error bound on it holds there too.
};

struct Aggregation {
  std::string table;
  std::vector<Scalar> filters{};  // All must hold.
  std::vector<Scalar> groups{};
  std::vector<Measure> measures{};
  std::vector<std::vector<std::size_t>> grouping_sets{};   // Empty for a plain GROUP BY.
  std::vector<std::vector<std::size_t>> grouping_calls{};  // The arguments of each GROUPING().
  std::optional<std::uint64_t> top{};                      // Only this many groups are used, with the largest measure.
  double estimates_in_query = 1;                           // They share the query's failure probability.
  std::int64_t now = 0;                                    // What now() was.
};

// The session's time zone.
struct Zone {
  std::string name;
  // Microseconds ahead of UTC at an instant. Nothing if the clocks change near it.
  std::function<std::optional<std::int64_t>(std::int64_t)> steady_offset;
};

}  // namespace precis::sql
