#pragma once

#include <spdlog/common.h>

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

namespace precis::server {

enum class LogFormat : std::uint8_t { Logfmt, Json };

// From now on each entry of spdlog's is one line of fields: time, level, msg and any others.
void log_in_fields(LogFormat format, spdlog::level::level_enum least);

struct LogField {
  std::string_view name;
  std::string_view value;
};
// A field with no value is left out.
void log_event(spdlog::level::level_enum level, std::string_view message, std::initializer_list<LogField> fields);

// Hides the user, the password and the query string of each URL, and what follows "Bearer" or "Basic".
std::string without_credentials(std::string text);

}  // namespace precis::server
