#include "importer/grafana_time.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>
#include <absl/time/time.h>
#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <array>

namespace precis::importer {
namespace {

Millis length_of_unit(const std::string& unit) {
  if (unit == "M") return 30 * kDay;
  return unit == "Q" ? 91 * kDay : *parse_duration("1" + unit);
}

struct Moment {
  Time time;
  Millis rounded_to = 0;
};

std::optional<Moment> moment_of(const std::string& text, Time now) {
  static const RE2 shift(R"(([-+])(\d{0,4})([smhdwMQy]))");
  static const RE2 rounding("/f?([smhdwMQy])");
  std::string_view rest = absl::StripAsciiWhitespace(text);
  if (!absl::ConsumePrefix(&rest, "now")) {
    absl::Time date;
    if (absl::ParseTime(absl::RFC3339_full, text, &date, nullptr) ||
        absl::ParseTime("%Y-%m-%d %H:%M:%S", text, &date, nullptr)) {
      return Moment{std::clamp(absl::ToUnixMillis(date), kEarliest, kLatest)};
    }
    Time time = 0;
    return absl::SimpleAtoi(text, &time) && time > 0 && time < kLatest ? std::optional(Moment{time}) : std::nullopt;
  }
  Moment moment{now};
  for (std::string sign, count, unit; !rest.empty() && text.size() < 64;) {
    if (RE2::Consume(&rest, shift, &sign, &count, &unit)) {
      moment.time += (sign == "-" ? -1 : 1) * (count.empty() ? 1 : std::stoi(count)) * length_of_unit(unit);
    } else if (RE2::Consume(&rest, rounding, &unit)) {
      moment.rounded_to = length_of_unit(unit);
    } else {
      break;
    }
  }
  return rest.empty() ? std::optional(moment) : std::nullopt;
}

// To the nearest of Grafana's steps.
Millis rounded_step(Millis span) {
  static constexpr auto kSteps =
      std::to_array<Millis>({1,       10,          20,          50,           100,          200,          500,
                             kSecond, 2 * kSecond, 5 * kSecond, 10 * kSecond, 15 * kSecond, 20 * kSecond, 30 * kSecond,
                             kMinute, 2 * kMinute, 5 * kMinute, 10 * kMinute, 15 * kMinute, 20 * kMinute, 30 * kMinute,
                             kHour,   2 * kHour,   3 * kHour,   6 * kHour,    12 * kHour});
  if (span > kDay) return span > 7 * kDay ? 7 * kDay : kDay;
  return std::ranges::min(kSteps, {}, [&](Millis step) { return std::abs(step - span); });
}

}  // namespace

std::optional<Millis> parse_grafana_interval(std::string_view text) {
  text = absl::StripSuffix(absl::StripPrefix(absl::StripPrefix(absl::StripAsciiWhitespace(text), ">"), "<"), ">");
  const std::optional<Millis> span =
      parse_duration(text).or_else([&] { return parse_duration(std::string(text) + "s"); });
  return span > 0 ? span : std::nullopt;
}

std::optional<Millis> span_between(const std::string& from, const std::string& to) {
  const Time now = wall_time();
  const std::optional<Moment> start = moment_of(from, now);
  const std::optional<Moment> end = moment_of(to, now);
  if (!start || !end) return std::nullopt;
  const Millis span = end->time - start->time + std::max(start->rounded_to, end->rounded_to);
  return span >= kSecond && span < 100 * kYear ? std::optional(span / kSecond * kSecond) : std::nullopt;
}

Millis grafana_step(Millis range, double points, Millis least) {
  constexpr double kMostPoints = 11'000;
  const auto even = static_cast<Millis>(static_cast<double>(range) / std::clamp(points, 1.0, kMostPoints));
  return std::max(rounded_step(even), least);
}

std::string in_one_unit(Millis span) {
  for (const char* unit : {"y", "d", "h", "m", "s"}) {
    if (span >= length_of_unit(unit)) return fmt::format("{}{}", span / length_of_unit(unit), unit);
  }
  return fmt::format("{}ms", span);
}

}  // namespace precis::importer
