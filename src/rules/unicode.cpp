#include "rules/unicode.h"

#include <boost/nowide/utf/convert.hpp>

#include <clocale>
#include <cwctype>

namespace precis::rules::unicode {
namespace {

locale_t locale() {
  static const locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  static const locale_t found = utf8 != nullptr ? utf8 : newlocale(LC_CTYPE_MASK, "C", nullptr);
  return found;
}

}  // namespace

std::u32string decode(std::string_view text) {
  return boost::nowide::utf::convert_string<char32_t>(text.data(), text.data() + text.size());
}

std::string encode(std::u32string_view letters) {
  return boost::nowide::utf::convert_string<char>(letters.data(), letters.data() + letters.size());
}

char32_t to_upper(char32_t letter) { return towupper_l(letter, locale()); }
char32_t to_lower(char32_t letter) { return towlower_l(letter, locale()); }
bool is_letter(char32_t letter) { return iswalpha_l(letter, locale()) != 0; }
bool is_printable(char32_t letter) { return iswprint_l(letter, locale()) != 0; }

}  // namespace precis::rules::unicode
