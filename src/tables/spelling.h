#pragma once

#include <string>
#include <vector>

// SQL that reads a value from text. Each expression is NULL where the text is no such value, or would lose something.
namespace precis::tables {

// As DuckDB writes values.
std::string plain_reading(const std::string& text, const std::string& type);

// Two conventions that people also write in, such as day first and month first, or none. One text may fit both.
std::vector<std::string> regional_readings(const std::string& text, const std::string& type);

}  // namespace precis::tables
