#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace precis {

// Data time: milliseconds since the Unix epoch, and spans of it.
using Time = std::int64_t;
using Millis = std::int64_t;

inline constexpr Millis kSecond = 1000;
inline constexpr Millis kMinute = 60 * kSecond;
inline constexpr Millis kHour = 60 * kMinute;
inline constexpr Millis kDay = 24 * kHour;
inline constexpr Millis kYear = 365 * kDay;

// Beyond any real timestamp, yet far from overflow when a duration is added.
inline constexpr Time kEarliest = -(Time{1} << 55);
inline constexpr Time kLatest = Time{1} << 55;

// This machine's time: when things happened to precis.
using Clock = std::chrono::steady_clock;
using Instant = Clock::time_point;

Time wall_time();

constexpr double seconds(Millis span) { return static_cast<double>(span) / 1000; }
constexpr Clock::duration clock_span(Millis span) { return std::chrono::milliseconds(span); }
constexpr Millis millis(Clock::duration span) { return std::chrono::round<std::chrono::milliseconds>(span).count(); }

// For a positive divisor.
constexpr std::int64_t floor_div(std::int64_t value, std::int64_t divisor) {
  return (value / divisor) - (value % divisor < 0 ? 1 : 0);
}
constexpr std::int64_t ceil_div(std::int64_t value, std::int64_t divisor) { return -floor_div(-value, divisor); }

// Prometheus's durations: whole numbers with y, w, d, h, m, s or ms, largest unit first, up to 292 years.
std::optional<Millis> parse_duration(std::string_view text);
std::string format_duration(Millis span);

}  // namespace precis
