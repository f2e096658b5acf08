#include "postgres/settings.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>

#include "postgres/wire.h"

namespace precis::postgres {
namespace {

constexpr std::size_t kLongestValue = 1000;

struct Definition {
  std::string_view name;
  std::string_view initial;
  // A pattern for the values that a client may set, in any case. Null for none.
  const char* accepted = nullptr;
  bool keeps_initial = false;  // All that it accepts mean the same.
  bool reported = false;
};

constexpr const char* kAnything = "(?s).*";
constexpr const char* kOnOrOff = "on|off|true|false";

// Those that take anything and that no code reads change nothing that precis does.
constexpr auto kDefinitions = std::to_array<Definition>({
    {"application_name", "", kAnything, false, true},
    {"bytea_output", "hex", "hex", true},
    {"client_encoding", "UTF8", "'?(utf-?8|unicode|sql_ascii)'?", true, true},
    {"client_min_messages", "notice", "debug[1-5]?|log|info|notice|warning|error"},
    {"DateStyle", "ISO, MDY", "iso(, ?(mdy|dmy|ymd))?", true, true},
    {"default_transaction_isolation", "read committed", kAnything, true},
    {"default_transaction_read_only", "off", kOnOrOff, false, true},
    {"extra_float_digits", "1", kAnything},
    {"geqo", "on", kAnything},
    {"idle_in_transaction_session_timeout", "0", kAnything},
    {"in_hot_standby", "off", nullptr, false, true},
    {"integer_datetimes", "on", nullptr, false, true},
    {"IntervalStyle", "postgres", "postgres", true, true},
    {"is_superuser", "off", nullptr, false, true},
    {"jit", "off", kAnything},
    {"lc_collate", "C"},
    {"lc_monetary", "C", kAnything},
    {"lock_timeout", "0", kAnything},
    {"max_identifier_length", "1000"},
    {"max_index_keys", "32"},
    {"precis.accuracy", ""},
    {"precis.execution", ""},
    {"precis.mode", "auto", "auto|strict|raw"},
    {"precis.reason", ""},
    {"search_path", "main", kAnything, true},
    {"server_encoding", "UTF8", nullptr, false, true},
    {"server_version", "14.0 (precis)", nullptr, false, true},
    {"server_version_num", "140000"},
    {"session_authorization", "", nullptr, false, true},
    {"standard_conforming_strings", "on", "on|true", true, true},
    {"statement_timeout", "0", R"(\d{1,9} ?(ms|s|min|h)?)"},
    {"TimeZone", "UTC", kAnything, false, true},
    {"transaction_isolation", "read committed", kAnything, true},
    {"transaction_read_only", "off", kOnOrOff},
});

const Definition* find_definition(const std::string& name) {
  return std::ranges::find_if(kDefinitions,
                              [&](const Definition& own) { return absl::EqualsIgnoreCase(own.name, name); });
}

const Definition& definition_of(const std::string& name) {
  if (!Settings::knows(name))
    refuse(state::kNoSetting, fmt::format("unrecognized configuration parameter \"{}\"", name));
  return *find_definition(name);
}

// Postgres reads GMT-2 as two hours east, and DuckDB as two hours west. Etc/GMT-2 is east in both.
std::string zone_named(const std::string& value) {
  static const RE2 no_offset("(?i)(interval|gmt|utc)?[+-]?00?(:00)?(hourtominute)?");
  static const RE2 whole_hours(R"((?i)(?:gmt|utc)([+-])0?(\d\d?)(?::00)?)");
  static const RE2 other_offset(R"((?i)(interval|gmt|utc)?[+-]?\d.*)");
  if (RE2::FullMatch(value, no_offset)) return "UTC";
  if (std::string sign, hours; RE2::FullMatch(value, whole_hours, &sign, &hours)) return "Etc/GMT" + sign + hours;
  if (RE2::FullMatch(value, other_offset)) {
    refuse(state::kBadSetting, fmt::format("TimeZone takes a name such as Asia/Kolkata, not the offset {}", value));
  }
  return value;
}

}  // namespace

void require_isolation(const std::string& level) {
  if (absl::EqualsIgnoreCase(level, "read committed") || absl::EqualsIgnoreCase(level, "read uncommitted")) return;
  refuse(state::kUnsupported,
         fmt::format("each statement sees the newest rows, so the isolation level is read committed, not {}", level));
}

Settings::Settings() {
  for (const Definition& own : kDefinitions) values_[absl::AsciiStrToLower(own.name)] = own.initial;
}

bool Settings::knows(const std::string& name) { return find_definition(name) != kDefinitions.end(); }

Settings::Entry Settings::entry(const std::string& name) const {
  const Definition& own = definition_of(name);
  return {own.name, values_.at(name), own.reported};
}

const std::string& Settings::get(const std::string& name) const {
  definition_of(name);
  return values_.at(name);
}

void Settings::set(const std::string& name, const std::string& value) {
  const Definition& own = definition_of(name);
  if (!own.accepted) refuse(state::kBadSetting, fmt::format("parameter \"{}\" cannot be changed", own.name));
  if (value.size() > kLongestValue ||
      (own.accepted != kAnything && !RE2::FullMatch(value, fmt::format("(?i){}", own.accepted)))) {
    refuse(state::kBadSetting, fmt::format("precis does not support \"{}\" for parameter \"{}\"", value, own.name));
  }
  if (name.ends_with("_isolation")) require_isolation(value);
  if (own.keeps_initial) return;
  values_[name] = name == "timezone" ? zone_named(value)
                  : own.accepted == kAnything
                      ? value
                      : absl::StrReplaceAll(absl::AsciiStrToLower(value), {{"true", "on"}, {"false", "off"}});
}

std::vector<Settings::Entry> Settings::all() const {
  std::vector<Entry> entries;
  for (const Definition& own : kDefinitions) {
    entries.push_back({own.name, values_.at(absl::AsciiStrToLower(own.name)), own.reported});
  }
  return entries;
}

sql::Mode Settings::mode() const {
  return static_cast<sql::Mode>(std::ranges::find(sql::kModeNames, values_.at("precis.mode")) -
                                sql::kModeNames.begin());
}

std::optional<Millis> Settings::statement_timeout() const {
  const std::string& text = values_.at("statement_timeout");
  const Millis unit = text.ends_with("min")                          ? kMinute
                      : text.ends_with('h')                          ? kHour
                      : text.ends_with('s') && !text.ends_with("ms") ? kSecond
                                                                     : 1;
  const Millis limit = std::min(std::stoll(text) * unit, static_cast<long long>(kYear));
  return limit == 0 ? std::nullopt : std::optional(limit);
}

}  // namespace precis::postgres
