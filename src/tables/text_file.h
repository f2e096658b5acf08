#pragma once

#include <string>
#include <vector>

#include "base/file.h"

// What DuckDB's readers cannot tell about a text file.
namespace precis::tables {

struct CsvHeader {
  char delimiter = ',';
  std::size_t lines_before = 0;  // A title, or empty rows.
  std::vector<std::string> names{};
  bool spaced = false;  // A space follows each delimiter, and is no part of the next value.
};

// DuckDB's own guess takes a title for the header, and may skip rows to get past a ragged one.
CsvHeader find_csv_header(const Path& path);

// The line, from 1, on which a record begins. Records count from 0, and empty rows do not count.
std::uint64_t line_of_csv_record(const Path& path, const CsvHeader& header, std::uint64_t record);
std::uint64_t line_of_json_record(const Path& path, std::uint64_t record);

}  // namespace precis::tables
