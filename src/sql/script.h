#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "summary/accuracy.h"

// What precis reads of SQL text before DuckDB does.
namespace precis::sql {

struct Statement {
  std::string text;  // Without its semicolon.
  std::optional<summary::AccuracyTarget> accuracy{};
};

// Without the empty ones. A comment that ends the line of a semicolon belongs to the statement before. Fails on a
// malformed accuracy target.
std::vector<Statement> split_statements(std::string_view script);

// Whether the last statement has its semicolon.
bool is_complete(std::string_view script);

// One of the statements that precis adds to DuckDB's.
struct OwnStatement {
  enum class Verb : std::uint8_t { CreateView, RefreshView, DropView, ShowViews, Compact };

  Verb verb;
  std::string name{};
  std::string query{};
  bool replace = false;
  bool conditional = false;  // IF EXISTS, or IF NOT EXISTS.
};

// Nothing if it is for DuckDB. Fails if it only begins like one of precis's.
std::optional<OwnStatement> parse_own(std::string_view statement);

}  // namespace precis::sql
