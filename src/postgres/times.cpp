#include "postgres/times.h"

#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>
#include <absl/time/civil_time.h>
#include <fmt/format.h>
#include <re2/re2.h>

#include <charconv>
#include <limits>

#include "tables/schema.h"

namespace precis::postgres {
namespace {

using tables::kMicrosPerDay;

constexpr absl::CivilDay kEpoch(2000, 1, 1);
constexpr std::int64_t kMicrosPerSecond = 1'000'000;
constexpr std::size_t kMicrosecondDigits = 6;

bool has_date(Oid type) { return type != Oid::Time && type != Oid::TimeTz; }
bool has_offset(Oid type) { return type == Oid::TimestampTz || type == Oid::TimeTz; }

// Takes the digits that the text begins with, and the sign after them. Zero if there are none.
std::uint64_t take_number(std::string_view& text) {
  std::uint64_t number = 0;
  const char* const end = std::from_chars(text.begin(), text.end(), number).ptr;
  text = {end == text.end() ? end : end + 1, text.end()};
  return number;
}

// Of [+-]hours[:minutes[:seconds[.fraction]]]. Zero for the empty text.
std::int64_t micros_in(std::string_view clock) {
  const bool negative = clock.starts_with('-');
  if (negative || clock.starts_with('+')) clock.remove_prefix(1);
  std::uint64_t micros = 0;
  for (int part = 0; part < 3; ++part) micros = (60 * micros) + take_number(clock);
  for (std::size_t digit = 0; digit < kMicrosecondDigits; ++digit) {
    micros = (10 * micros) + (digit < clock.size() ? static_cast<std::uint64_t>(clock[digit] - '0') : 0);
  }
  return static_cast<std::int64_t>(negative ? -micros : micros);
}

// Takes the date that DuckDB's text begins with.
std::int64_t take_days(std::string_view& text) {
  const auto year = static_cast<std::int64_t>(take_number(text));
  const auto month = static_cast<int>(take_number(text));
  const auto day = static_cast<int>(take_number(text));
  const bool before_christ = absl::ConsumePrefix(&text, "(BC)");
  absl::ConsumePrefix(&text, " ");
  return absl::CivilDay(before_christ ? 1 - year : year, month, day) - kEpoch;
}

std::string clock_text(std::int64_t micros) {
  const std::int64_t seconds = micros / kMicrosPerSecond;
  return fmt::format("{:02}:{:02}:{:02}.{:06}", seconds / 3600, seconds / 60 % 60, seconds % 60,
                     micros % kMicrosPerSecond);
}

// A client's ISO date or time, in either system's spelling. They differ in where they say BC.
struct Moment {
  std::string date;
  std::string clock;
  std::string offset;
  bool before_christ = false;

  static std::optional<Moment> parse(std::string_view text) {
    static const RE2 form(R"((\d{4,7}-\d\d-\d\d)?( \(BC\))?[ T]?(\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?)"
                          R"( ?(Z|[+-]\d\d(?::?\d\d){0,2})?( BC)?)");
    Moment moment;
    std::string early_era;
    std::string late_era;
    if (!RE2::FullMatch(text, form, &moment.date, &early_era, &moment.clock, &moment.offset, &late_era) ||
        (moment.date.empty() && moment.clock.empty())) {
      return std::nullopt;
    }
    moment.before_christ = !early_era.empty() || !late_era.empty();
    return moment;
  }
};

std::string date_text(std::int64_t days) {
  const absl::CivilDay day = kEpoch + days;
  const bool early = day.year() < 1;
  return fmt::format("{:04}-{:02}-{:02}{}", early ? 1 - day.year() : day.year(), day.month(), day.day(),
                     early ? " (BC)" : "");
}

struct Span {
  std::int64_t months = 0;
  std::int64_t days = 0;
  std::string clock{};

  static Span parse(std::string_view text) {
    static const RE2 part(R"((-?\d+) (year|month|day)s? ?)");
    Span span;
    std::int64_t count = 0;
    for (std::string unit; RE2::Consume(&text, part, &count, &unit);) {
      (unit == "day" ? span.days : span.months) += unit == "year" ? 12 * count : count;
    }
    span.clock = text;
    return span;
  }
};

// Drivers expect a plus sign on a part that follows a negative one.
void put_interval_as_text(std::string& out, const Span& span) {
  const std::size_t start = out.size();
  bool after_negative = false;
  const auto separate = [&](bool negative) {
    if (out.size() > start) out += ' ';
    if (std::exchange(after_negative, negative) && !negative) out += '+';
  };
  for (const auto& [count, unit] :
       {std::pair{span.months / 12, "year"}, {span.months % 12, "mon"}, {span.days, "day"}}) {
    if (count == 0) continue;
    separate(count < 0);
    out += fmt::format("{} {}{}", count, unit, count == 1 ? "" : "s");
  }
  if (span.clock.empty()) return;
  separate(span.clock.starts_with('-'));
  out += span.clock;
}

template <class Number>
void put_infinity(std::string& out, std::string_view text) {
  put<Number>(out, text.starts_with('-') ? std::numeric_limits<Number>::min() : std::numeric_limits<Number>::max());
}

template <class Number>
const char* infinity_named_by(Number value) {
  if (value == std::numeric_limits<Number>::max()) return "infinity";
  return value == std::numeric_limits<Number>::min() ? "-infinity" : nullptr;
}

}  // namespace

void put_time_as_text(std::string& out, Oid type, std::string_view duckdb_text) {
  if (type == Oid::Interval) return put_interval_as_text(out, Span::parse(duckdb_text));
  // Only types with no offset have nanoseconds.
  if (const std::size_t point = duckdb_text.find('.'); point != std::string_view::npos && !has_offset(type)) {
    duckdb_text = duckdb_text.substr(0, point + 1 + kMicrosecondDigits);
  }
  const bool early = duckdb_text.contains('(');
  out += early ? absl::StrReplaceAll(duckdb_text, {{" (BC)", ""}}) : duckdb_text;
  if (type == Oid::Timestamp && !duckdb_text.contains(':') && !duckdb_text.ends_with("infinity")) out += " 00:00:00";
  if (early) out += " BC";
}

void put_time_as_binary(std::string& out, Oid type, std::string_view duckdb_text) {
  if (type == Oid::Interval) {
    const Span span = Span::parse(duckdb_text);
    put<std::int64_t>(out, micros_in(span.clock));
    put<std::int32_t>(out, span.days);
    return put<std::int32_t>(out, span.months);
  }
  if (duckdb_text.ends_with("infinity")) {
    return type == Oid::Date ? put_infinity<std::int32_t>(out, duckdb_text)
                             : put_infinity<std::int64_t>(out, duckdb_text);
  }
  std::string_view rest = duckdb_text;
  const std::int64_t days = has_date(type) ? take_days(rest) : 0;
  // Postgres counts from a later epoch, so DuckDB's earliest times would overflow.
  constexpr std::int64_t kEarliestDay = -100'000'000;
  if (days < kEarliestDay) refuse(state::kOutOfRange, fmt::format("Postgres has no binary form for {}", duckdb_text));
  if (type == Oid::Date) return put<std::int32_t>(out, days);
  const std::size_t sign = has_offset(type) ? rest.find_last_of("+-") : rest.size();
  const std::int64_t clock = micros_in(rest.substr(0, sign));
  const std::int64_t offset = micros_in(rest.substr(std::min(sign, rest.size())));
  put<std::int64_t>(out, has_date(type) ? (days * kMicrosPerDay) + clock - offset : clock);
  if (type == Oid::TimeTz) put<std::int32_t>(out, -offset / kMicrosPerSecond);
}

std::string time_from_text(Oid type, std::string_view text) {
  const std::optional<Moment> moment = type == Oid::Interval ? std::nullopt : Moment::parse(text);
  if (!moment || (has_date(type) ? moment->date : moment->clock).empty()) return std::string(text);
  std::string clock = moment->clock.empty() ? "00:00" : moment->clock;
  // DuckDB reads an offset only after seconds.
  if (clock.size() == 5) clock += ":00";
  if (has_offset(type)) clock += moment->offset;
  if (!has_date(type)) return clock;
  return moment->date + (moment->before_christ ? " (BC)" : "") + (type == Oid::Date ? "" : " " + clock);
}

std::string time_from_binary(Oid type, Reader& reader) {
  if (type == Oid::Date) {
    const auto days = reader.number<std::int32_t>();
    return infinity_named_by(days) ? infinity_named_by(days) : date_text(days);
  }
  const auto micros = reader.number<std::int64_t>();
  if (type == Oid::Interval) {
    const auto days = reader.number<std::int32_t>();
    return fmt::format("{} months {} days {} microseconds", reader.number<std::int32_t>(), days, micros);
  }
  if (has_date(type)) {
    if (const char* const infinity = infinity_named_by(micros)) return infinity;
    const std::int64_t rest = micros % kMicrosPerDay;
    return fmt::format("{} {}{}", date_text((micros / kMicrosPerDay) - (rest < 0 ? 1 : 0)),
                       clock_text(rest < 0 ? rest + kMicrosPerDay : rest), has_offset(type) ? "+00" : "");
  }
  reader.require(micros >= 0 && micros <= kMicrosPerDay);
  if (type == Oid::Time) return clock_text(micros);
  const std::int64_t west = reader.number<std::int32_t>();
  return clock_text(micros) + (west > 0 ? '-' : '+') + clock_text(std::abs(west) * kMicrosPerSecond).substr(0, 8);
}

}  // namespace precis::postgres
