#include "tables/sql_text.h"

#include <absl/strings/str_replace.h>
#include <fmt/ranges.h>
#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <ranges>

namespace precis::tables {

std::string quoted_name(std::string_view name) { return '"' + absl::StrReplaceAll(name, {{"\"", "\"\""}}) + '"'; }

std::string quoted_text(std::string_view text) { return '\'' + absl::StrReplaceAll(text, {{"'", "''"}}) + '\''; }

std::string quoted_path(const Path& path) {
  return quoted_text(absl::StrReplaceAll(path.string(), {{"[", "[[]"}, {"*", "[*]"}, {"?", "[?]"}}));
}

std::string cast(std::string_view sql, std::string_view type) { return fmt::format("CAST({} AS {})", sql, type); }

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  return fmt::to_string(fmt::join(parts, separator));
}

std::string where(const std::vector<std::string>& conditions) {
  return conditions.empty() ? "" : " WHERE " + join(conditions, " AND ");
}

std::string group_by_first(std::size_t columns) {
  return columns == 0 ? "" : fmt::format(" GROUP BY {}", fmt::join(std::views::iota(1UZ, columns + 1), ", "));
}

bool is_integer(std::string_view type) {
  if (type.starts_with('U')) type.remove_prefix(1);
  return std::ranges::contains(std::array{"TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT"}, type);
}

bool is_float(std::string_view type) { return type == "DOUBLE" || type == "FLOAT"; }
bool is_decimal(std::string_view type) { return type.starts_with("DECIMAL") && !is_nested(type); }
bool is_number(std::string_view type) { return is_integer(type) || is_float(type) || is_decimal(type); }
bool is_zoned(std::string_view type) { return type.contains("WITH TIME ZONE"); }
bool is_time(std::string_view type) { return type == "DATE" || (type.starts_with("TIMESTAMP") && !is_nested(type)); }

bool is_nested(std::string_view type) {
  return type.ends_with(']') || type.starts_with("STRUCT") || type.starts_with("MAP") || type.starts_with("UNION");
}

bool survives_parquet(std::string_view type) {
  static const RE2 quoted_field(R"("[^"]*")");
  static const RE2 altered(R"(\b(U?HUGEINT|INTERVAL|ENUM|UNION|BIT|BIGNUM|VARIANT|TIME_NS|TIMESTAMP_M?S|COLLATE)\b)"
                           R"(|TIME WITH|\[\d)");
  std::string unquoted(type);
  RE2::GlobalReplace(&unquoted, quoted_field, "");
  return !unquoted.empty() && !RE2::PartialMatch(unquoted, altered);
}

}  // namespace precis::tables
