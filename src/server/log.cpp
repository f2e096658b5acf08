#include "server/log.h"

#include <absl/time/time.h>
#include <re2/re2.h>
#include <spdlog/formatter.h>
#include <spdlog/spdlog.h>
#include <boost/nowide/utf/convert.hpp>

#include <algorithm>
#include <span>

#include "metrics/reply.h"

namespace precis::server {
namespace {

// spdlog formats an entry on the thread that makes it.
thread_local std::span<const LogField> own_fields;

// Bytes that are not UTF-8 would make the line invalid JSON.
std::string as_utf8(std::string_view text) {
  return boost::nowide::utf::convert_string<char>(text.data(), text.data() + text.size());
}

class FieldFormatter final : public spdlog::formatter {
 public:
  explicit FieldFormatter(LogFormat format) : format_(format) {}

  void format(const spdlog::details::log_msg& entry, spdlog::memory_buf_t& out) override {
    const spdlog::string_view_t level = spdlog::level::to_string_view(entry.level);
    std::string line;
    add(line, "time", absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::FromChrono(entry.time), absl::UTCTimeZone()));
    add(line, "level", {level.data(), level.size()});
    add(line, "msg", {entry.payload.data(), entry.payload.size()});
    for (const auto& [name, value] : own_fields) {
      if (!value.empty()) add(line, name, value);
    }
    line += format_ == LogFormat::Json ? "}\n" : "\n";
    out.append(line);
  }

  std::unique_ptr<formatter> clone() const override { return std::make_unique<FieldFormatter>(format_); }

 private:
  void add(std::string& line, std::string_view name, std::string_view value) const {
    const std::string text = as_utf8(without_credentials(std::string(value)));
    if (format_ == LogFormat::Json) {
      line += fmt::format(R"({}"{}":{})", line.empty() ? '{' : ',', name, metrics::json_string(text));
      return;
    }
    const auto is_bare = [](char letter) { return letter > ' ' && letter < 0x7f && letter != '"' && letter != '='; };
    line += fmt::format("{}{}={}", line.empty() ? "" : " ", name,
                        std::ranges::all_of(text, is_bare) ? text : metrics::json_string(text));
  }

  LogFormat format_;
};

}  // namespace

void log_in_fields(LogFormat format, spdlog::level::level_enum least) {
  spdlog::set_formatter(std::make_unique<FieldFormatter>(format));
  spdlog::set_level(least);
}

void log_event(spdlog::level::level_enum level, std::string_view message, std::initializer_list<LogField> fields) {
  own_fields = fields;
  spdlog::log(level, message);
  own_fields = {};
}

std::string without_credentials(std::string text) {
  static const RE2 user(R"(://\S*@)", RE2::Latin1);
  static const RE2 query(R"((://[^\s?]*\?)[^\s'"]+)", RE2::Latin1);
  static const RE2 token(R"(\b(Bearer|Basic) [\w.~+/=-]{8,})", RE2::Latin1);
  RE2::GlobalReplace(&text, user, "://***@");
  RE2::GlobalReplace(&text, query, R"(\1***)");
  RE2::GlobalReplace(&text, token, R"(\1 ***)");
  return text;
}

}  // namespace precis::server
