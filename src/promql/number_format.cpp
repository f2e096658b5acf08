#include "promql/number_format.h"

#include <fmt/compile.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

namespace precis::promql {

std::string format_plain(double value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "+Inf" : "-Inf";
  std::array<char, kLongestSampleText> buffer{};
  const std::string_view scientific(
      buffer.data(), std::to_chars(buffer.begin(), buffer.end(), std::abs(value), std::chars_format::scientific).ptr);
  std::string digits(scientific.substr(0, scientific.find('e')));
  std::erase(digits, '.');
  const int whole_digits = std::stoi(std::string(scientific.substr(scientific.find('e') + 1))) + 1;
  if (whole_digits <= 0) {
    digits = "0." + std::string(static_cast<std::size_t>(-whole_digits), '0') + digits;
  } else if (const auto point = static_cast<std::size_t>(whole_digits); point < digits.size()) {
    digits.insert(point, ".");
  } else {
    digits.resize(point, '0');
  }
  return std::signbit(value) ? "-" + digits : digits;
}

char* format_sample(double value, char* out) {
  const double size = std::abs(value);
  // Elsewhere fmt chooses between plain and exponent form as Prometheus does.
  const bool differs = !std::isfinite(value) || (size >= 1e-6 && size < 1e-4) || (size >= 1e16 && size < 1e21);
  return differs ? std::ranges::copy(format_plain(value), out).out : fmt::format_to(out, FMT_COMPILE("{}"), value);
}

}  // namespace precis::promql
