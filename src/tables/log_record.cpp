#include "tables/log_record.h"

#include <crc32c/crc32c.h>
#include <fmt/format.h>
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <boost/json/value_from.hpp>
#include <boost/json/value_to.hpp>

#include "tables/described.h"

namespace precis::tables {
namespace {

namespace json = boost::json;

constexpr std::uint64_t kVersion = 1;
constexpr std::size_t kChecksumBytes = 9;

std::string crc_of(std::string_view text) { return fmt::format("{:08x} ", crc32c::Crc32c(text.data(), text.size())); }

std::string encode(const json::value& value) {
  const std::string text = json::serialize(value);
  return crc_of(text) + text + '\n';
}

json::value decode(std::string_view line) {
  const std::string_view text = line.substr(std::min(kChecksumBytes, line.size()));
  if (!line.starts_with(crc_of(text))) fail(ErrorCode::Corrupt, "a record does not match its checksum");
  // A file's name is any bytes.
  return json::parse(text, {}, {.allow_invalid_utf8 = true});
}

}  // namespace

std::string encode_heading(std::uint64_t following_bytes) {
  return encode({{"format", "precis catalog"}, {"version", kVersion}, {"bytes", following_bytes}});
}

std::string encode_edit(const Edit& edit) { return encode(json::value_from(edit)); }

std::uint64_t decode_heading(std::string_view line) {
  const json::value heading = decode(line);
  if (const auto version = heading.at("version").to_number<std::uint64_t>(); version != kVersion) {
    fail(ErrorCode::Unsupported, fmt::format("its format is version {}, and this precis reads {}", version, kVersion));
  }
  return heading.at("bytes").to_number<std::uint64_t>();
}

Edit decode_edit(std::string_view line) { return json::value_to<Edit>(decode(line)); }

}  // namespace precis::tables
