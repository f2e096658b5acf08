#pragma once

#include <string>
#include <string_view>

#include "tables/catalog.h"

// A line of the catalog's log is a checksum, a space and JSON. The first names the format, and each other is an edit.
namespace precis::tables {

// `following_bytes` is the size of the edits that are written along with it.
std::string encode_heading(std::uint64_t following_bytes);
std::string encode_edit(const Edit& edit);

// Both take a line without its end, and fail if it is damaged.
std::uint64_t decode_heading(std::string_view line);
Edit decode_edit(std::string_view line);

}  // namespace precis::tables
