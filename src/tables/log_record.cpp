#include "tables/log_record.h"

#include <crc32c/crc32c.h>
#include <fmt/format.h>
#include <boost/describe.hpp>
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <boost/json/value_from.hpp>
#include <boost/json/value_to.hpp>

// The names of these fields are the stored format.
namespace precis {
BOOST_DESCRIBE_STRUCT(Interval, (), (from, to))

namespace summary {
BOOST_DESCRIBE_ENUM(SketchFamily, Kll, DDSketch, Hll, Kmv, CountMin, CountMinHeap, CountSketch)
}

namespace tables {
BOOST_DESCRIBE_STRUCT(Column, (), (name, type))
BOOST_DESCRIBE_STRUCT(Grid, (), (width, origin, in_months))
BOOST_DESCRIBE_STRUCT(Bucket, (), (column, grid, zone))
BOOST_DESCRIBE_STRUCT(Key, (), (sql, type, bucket))
BOOST_DESCRIBE_STRUCT(SketchShape, (), (family, width, rows))
BOOST_DESCRIBE_STRUCT(StateColumn, (), (partial, merge, type, ranked_by, sketch))
BOOST_DESCRIBE_STRUCT(View, (),
                      (name, definition, planned, zone, inputs, filters, keys, states, time_key, reach, fingerprint))
BOOST_DESCRIBE_STRUCT(StateFile, (), (name, checksum, bytes, rows, times))
BOOST_DESCRIBE_STRUCT(Extent, (), (least, greatest, row_group_span))
BOOST_DESCRIBE_STRUCT(Segment, (), (id, name, rows, bytes, extents, states))
BOOST_DESCRIBE_STRUCT(Schema, (), (columns, attached_folder, partitions))
BOOST_DESCRIBE_STRUCT(StateChange, (), (segment, view, state))
BOOST_DESCRIBE_STRUCT(Edit, (), (table, dropped, schema, views, removed, added, states))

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

}  // namespace tables
}  // namespace precis
