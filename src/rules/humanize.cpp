#include "rules/humanize.h"

#include <absl/time/time.h>
#include <fmt/format.h>

#include <cmath>

#include "rules/template_value.h"

namespace precis::rules::templates {
namespace {

// The first number that 64 bits cannot hold.
constexpr double kPastInt64 = 0x1p63;

std::string four_digits(double number) { return print_formatted("%.4g", std::array<Value, 1>{number}); }

std::string scaled_down(double number, double base, std::string_view suffix, std::string_view prefixes) {
  std::size_t steps = 0;
  for (; steps < prefixes.size() && std::abs(number) >= base; ++steps) number /= base;
  return steps == 0 ? four_digits(number) : fmt::format("{}{}{}", four_digits(number), prefixes[steps - 1], suffix);
}

std::string scaled_up(double number) {
  constexpr std::string_view kPrefixes = "munpfazy";
  std::size_t steps = 0;
  for (; steps < kPrefixes.size() && number != 0 && std::abs(number) < 1; ++steps) number *= 1000;
  return steps == 0 ? four_digits(number) : four_digits(number) + kPrefixes[steps - 1];
}

}  // namespace

std::string humanize(double number) {
  if (!std::isfinite(number)) return four_digits(number);
  return std::abs(number) < 1 ? scaled_up(number) : scaled_down(number, 1000, "", "kMGTPEZY");
}

std::string humanize_1024(double number) {
  return std::isfinite(number) ? scaled_down(number, 1024, "i", "kMGTPEZY") : four_digits(number);
}

std::string humanize_percentage(double ratio) { return four_digits(ratio * 100) + '%'; }

std::string humanize_duration(double seconds) {
  if (!std::isfinite(seconds)) return four_digits(seconds);
  if (std::abs(seconds) < 60) return scaled_up(seconds) + 's';
  if (std::abs(seconds) >= kPastInt64) refuse("the duration is too long");
  const auto whole = static_cast<std::int64_t>(std::abs(seconds));
  std::string text = seconds < 0 ? "-" : "";
  if (whole >= 86'400) text += fmt::format("{}d ", whole / 86'400);
  if (whole >= 3600) text += fmt::format("{}h ", whole / 3600 % 24);
  return text + fmt::format("{}m {}s", whole / 60 % 60, whole % 60);
}

std::string humanize_timestamp(double seconds) {
  if (!std::isfinite(seconds)) return four_digits(seconds);
  const double nanoseconds = seconds * 1e9;
  if (std::abs(nanoseconds) >= kPastInt64) refuse("the time is too far from 1970");
  const absl::Time time = absl::FromUnixMillis(static_cast<std::int64_t>(nanoseconds) / 1'000'000);
  return absl::FormatTime("%Y-%m-%d %H:%M:%E*S +0000 UTC", time, absl::UTCTimeZone());
}

}  // namespace precis::rules::templates
