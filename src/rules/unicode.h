#pragma once

#include <string>
#include <string_view>

// UTF-8 text, letter by letter. A byte that is not UTF-8 is read as U+FFFD.
namespace precis::rules::unicode {

std::u32string decode(std::string_view text);
std::string encode(std::u32string_view letters);

// These know only ASCII on a system that lacks the locale C.UTF-8.
char32_t to_upper(char32_t letter);
char32_t to_lower(char32_t letter);
bool is_letter(char32_t letter);
bool is_printable(char32_t letter);

}  // namespace precis::rules::unicode
