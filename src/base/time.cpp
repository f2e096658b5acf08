#include "base/time.h"

#include <algorithm>
#include <array>
#include <charconv>

namespace precis {
namespace {

struct Unit {
  std::string_view name;
  Millis length;
};
constexpr std::array<Unit, 7> kUnits{
    {{"y", kYear}, {"w", 7 * kDay}, {"d", kDay}, {"h", kHour}, {"m", kMinute}, {"s", kSecond}, {"ms", 1}}};
constexpr std::string_view kDigits = "0123456789";

}  // namespace

Time wall_time() { return millis(std::chrono::system_clock::now().time_since_epoch()); }

std::optional<Millis> parse_duration(std::string_view text) {
  constexpr Millis kLongest = 292 * kYear;
  if (text.empty()) return std::nullopt;
  Millis total = 0;
  const auto* unit = kUnits.begin();
  while (!text.empty()) {
    const std::size_t digits = std::min(text.find_first_not_of(kDigits), text.size());
    const std::size_t end = std::min(text.find_first_of(kDigits, digits), text.size());
    Millis count = 0;
    if (std::from_chars(text.begin(), text.begin() + digits, count).ec != std::errc{}) return std::nullopt;
    unit = std::ranges::find(unit, kUnits.end(), text.substr(digits, end - digits), &Unit::name);
    if (unit == kUnits.end() || count > (kLongest - total) / unit->length) return std::nullopt;
    total += count * unit->length;
    ++unit;
    text.remove_prefix(end);
  }
  return total;
}

std::string format_duration(Millis span) {
  if (span == 0) return "0s";
  std::string text = span < 0 ? "-" : "";
  Millis rest = std::abs(span);
  for (const auto& [name, length] : kUnits) {
    if (rest < length || (length > kDay && rest % length != 0)) continue;
    text.append(std::to_string(rest / length)).append(name);
    rest %= length;
  }
  return text;
}

}  // namespace precis
