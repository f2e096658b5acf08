#include "tables/spelling.h"

#include <fmt/format.h>

#include "tables/sql_text.h"

namespace precis::tables {
namespace {

// DuckDB reads 01/02/24 as a day of the year 1.
std::string with_full_year(const std::string& text, const std::string& time) {
  return fmt::format("CASE WHEN {1} >= '1000-01-01' OR regexp_matches({0}, '^\\s*-?(\\d{{4}}|inf)') THEN {1} END", text,
                     time);
}

std::string time_as(const std::string& timestamp, const std::string& type) {
  if (type != "DATE") return fmt::format("TRY_CAST({} AS {})", timestamp, type);
  return fmt::format("CASE WHEN CAST({0} AS DATE) = {0} THEN CAST({0} AS DATE) END", timestamp);
}

std::string dated(const std::string& text, const std::string& type, std::vector<std::string_view> days) {
  days.append_range(std::array{"%d.%m.%Y", "%Y.%m.%d", "%Y%m%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y",
                               "%B %d, %Y", "%b %d %Y"});
  std::vector<std::string> formats;
  for (const std::string_view clock : {"", " %H:%M:%S", " %H:%M", " %H:%M:%S.%f", " %I:%M:%S %p", " %I:%M %p"}) {
    for (const std::string_view day : days) formats.push_back(fmt::format("'{}{}'", day, clock));
  }
  const std::string parsed = fmt::format("try_strptime({}, [{}])", text, join(formats));
  return fmt::format("coalesce({}, CASE WHEN {} >= '1000-01-01' THEN {} END)", plain_reading(text, type), parsed,
                     time_as(parsed, type));
}

std::string grouped(const std::string& text, const std::string& type, char group, char point) {
  const std::string separator = fmt::format(R"([{} \x{{A0}}\x{{202F}}])", group);
  const std::string bare = fmt::format("replace(regexp_replace({}, '{}', '', 'g'), '{}', '.')", text, separator, point);
  return fmt::format(
      R"(CASE WHEN regexp_full_match({}, '\s*[-+]?(\d+|[1-9]\d?\d?({}\d\d\d)+)([{}]\d+)?([eE][-+]?\d+)?\s*') THEN {} END)",
      text, separator, point, plain_reading(bare, type));
}

}  // namespace

std::string plain_reading(const std::string& text, const std::string& type) {
  std::string read = fmt::format("TRY_CAST({} AS {})", text, type);
  // A cast would round these.
  if (is_integer(type)) {
    // A DOUBLE loses the fraction of a long number, and a pattern cannot follow an exponent.
    return fmt::format(R"(CASE WHEN contains({0}, '.') AND regexp_matches({0}, '\.[0_]*[1-9][^eE]*$') THEN NULL )"
                       "WHEN TRY_CAST({0} AS DOUBLE) % 1 <> 0 THEN NULL ELSE {1} END",
                       text, read);
  }
  if (is_decimal(type)) {
    const int scale = std::stoi(type.substr(type.find(',') + 1));
    return fmt::format(
        R"(CASE WHEN regexp_matches({0}, '\.(_?\d){{{1}}}[0_]*[1-9]') THEN NULL )"
        "WHEN (contains({0}, 'e') OR contains({0}, 'E')) AND CAST({2} AS DOUBLE) <> TRY_CAST({0} AS DOUBLE) "
        "THEN NULL ELSE {2} END",
        text, scale, read);
  }
  if (type == "BOOLEAN") return fmt::format("TRY_CAST(trim({}) AS BOOLEAN)", text);
  // A cast would drop the offset.
  if (type == "TIME") return fmt::format("CASE WHEN NOT regexp_matches({}, ':.*[-+]') THEN {} END", text, read);
  if (!is_time(type)) return read;
  if (type == "DATE") return with_full_year(text, time_as(fmt::format("TRY_CAST({} AS TIMESTAMP)", text), type));
  if (is_zoned(type)) return with_full_year(text, read);
  // A cast would drop the offset.
  const std::string in_utc = fmt::format("TRY_CAST(timezone('UTC', TRY_CAST({} AS TIMESTAMPTZ)) AS {})", text, type);
  return fmt::format("CASE WHEN {0} LIKE '%:%+%' OR {0} LIKE '%:%-%' THEN {1} ELSE {2} END", text,
                     with_full_year(text, in_utc), with_full_year(text, read));
}

std::vector<std::string> regional_readings(const std::string& text, const std::string& type) {
  if (is_time(type)) return {dated(text, type, {"%d/%m/%Y", "%d-%m-%Y"}), dated(text, type, {"%m/%d/%Y", "%m-%d-%Y"})};
  if (is_number(type)) return {grouped(text, type, '.', ','), grouped(text, type, ',', '.')};
  return {};
}

}  // namespace precis::tables
