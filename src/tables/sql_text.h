#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"

// All text that precis puts into SQL passes through here.
namespace precis::tables {

std::string quoted_name(std::string_view name);
std::string quoted_text(std::string_view text);
// For DuckDB's readers, which would take *, ? and [ for a pattern.
std::string quoted_path(const Path& path);

std::string cast(std::string_view sql, std::string_view type);
std::string join(const std::vector<std::string>& parts, std::string_view separator = ", ");
// With a leading space, or empty if there are no conditions.
std::string where(const std::vector<std::string>& conditions);
// By the first columns of the result. Empty for none.
std::string group_by_first(std::size_t columns);

bool is_integer(std::string_view type);
bool is_float(std::string_view type);
bool is_decimal(std::string_view type);
bool is_number(std::string_view type);
bool is_zoned(std::string_view type);
// A date or a timestamp of any kind.
bool is_time(std::string_view type);
bool is_nested(std::string_view type);
// Whether each value comes back from DuckDB's Parquet writer as it went in.
bool survives_parquet(std::string_view type);

}  // namespace precis::tables
