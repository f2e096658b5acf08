#include "postgres/results.h"

#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <fmt/format.h>
#include <boost/json/parse.hpp>

#include <algorithm>
#include <charconv>

#include "postgres/times.h"

namespace precis::postgres {
namespace {

template <class Number>
Number number_in(std::string_view text) {
  Number value = 0;
  std::from_chars(text.begin(), text.end(), value);
  return value;
}

std::string from_hex(std::string_view digits) {
  std::string bytes;
  return absl::HexStringToBytes(digits, &bytes) ? bytes : "";
}

// DuckDB writes each byte that is not plain as \xAB.
std::string bytes_of_blob(std::string_view text) {
  std::string bytes;
  for (std::size_t place = 0; place < text.size(); place += text[place] == '\\' ? 4 : 1) {
    bytes += text[place] == '\\' ? from_hex(text.substr(place + 2, 2)) : text.substr(place, 1);
  }
  return bytes;
}

// Digits to the base 10,000, after their count, the power of the first, the sign and the scale.
void put_numeric(std::string& out, std::string_view text) {
  const bool negative = text.starts_with('-');
  text.remove_prefix(negative ? 1 : 0);
  const std::size_t whole = std::min(text.find('.'), text.size());
  const std::string_view fraction = text.substr(std::min(whole + 1, text.size()));
  std::string digits = std::string(-whole % 4, '0').append(text.substr(0, whole)).append(fraction);
  digits.append(-digits.size() % 4, '0');
  if (digits.size() / 4 > std::numeric_limits<std::int16_t>::max()) {
    refuse(state::kOutOfRange, "a number has more digits than Postgres's numeric");
  }
  const std::size_t last = digits.find_last_not_of('0');
  const std::size_t end = last == std::string::npos ? 0 : (last / 4) + 1;
  const std::size_t first = std::min(digits.find_first_not_of('0') / 4, end);
  put<std::int16_t>(out, end - first);
  put<std::int16_t>(out, end == 0 ? 0 : ((whole + 3) / 4) - 1 - first);
  put<std::int16_t>(out, negative ? 0x4000 : 0);
  put<std::int16_t>(out, fraction.size());
  for (std::size_t place = first; place < end; ++place) {
    put<std::int16_t>(out, number_in<int>(std::string_view(digits).substr(4 * place, 4)));
  }
}

void put_as_binary(std::string& out, const Type& type, std::string_view text) {
  if (type.category == 'D' || type.category == 'T') return put_time_as_binary(out, type.oid, text);
  switch (type.oid) {
    case Oid::Bool: return put<std::int8_t>(out, text == "true");
    case Oid::Int2: return put<std::int16_t>(out, number_in<int>(text));
    case Oid::Int4: return put<std::int32_t>(out, number_in<int>(text));
    case Oid::Int8: return put<std::int64_t>(out, number_in<std::int64_t>(text));
    case Oid::Float4: return put<std::int32_t>(out, std::bit_cast<std::int32_t>(number_in<float>(text)));
    case Oid::Float8: return put<std::int64_t>(out, std::bit_cast<std::int64_t>(number_in<double>(text)));
    case Oid::Numeric: return put_numeric(out, text);
    case Oid::Bytea: out += bytes_of_blob(text); return;
    case Oid::Uuid: out += from_hex(absl::StrReplaceAll(text, {{"-", ""}})); return;
    default: out += text;
  }
}

void put_as_text(std::string& out, const Type& type, std::string_view text) {
  if (type.category == 'D' || type.category == 'T') return put_time_as_text(out, type.oid, text);
  if (type.oid == Oid::Bool) {
    out += text[0];
  } else if (type.oid == Oid::Bytea) {
    out += "\\x" + absl::BytesToHexString(bytes_of_blob(text));
  } else if (type.category == 'N') {
    sql::append_number(out, text);
  } else {
    out += text;
  }
}

void put_array_as_binary(std::string& out, const Type& type, const boost::json::array& items) {
  put<std::int32_t>(out, items.empty() ? 0 : 1);
  put<std::int32_t>(out, std::ranges::any_of(items, &boost::json::value::is_null));
  put<std::int32_t>(out, WireType{&type}.oid());
  if (items.empty()) return;
  put<std::int32_t>(out, items.size());
  put<std::int32_t>(out, 1);
  for (const boost::json::value& item : items) {
    item.is_null() ? put<std::int32_t>(out, -1) : put_sized(out, [&] { put_as_binary(out, type, item.as_string()); });
  }
}

void put_array_as_text(std::string& out, const Type& type, const boost::json::array& items) {
  out += '{';
  for (const boost::json::value& item : items) {
    if (&item != items.begin()) out += ',';
    std::string text;
    if (!item.is_null()) put_as_text(text, type, item.as_string());
    const bool quoted = text.empty() || absl::EqualsIgnoreCase(text, "NULL") ||
                        text.find_first_of("{},\"\\ \t\n\r\v\f") != std::string::npos;
    out += item.is_null() ? "NULL"
           : quoted       ? '"' + absl::StrReplaceAll(text, {{"\\", "\\\\"}, {"\"", "\\\""}}) + '"'
                          : text;
  }
  out += '}';
}

void put_value(std::string& out, WireType type, bool binary, std::string_view text) {
  if (!type.is_array) return (binary ? put_as_binary : put_as_text)(out, *type.item, text);
  (binary ? put_array_as_binary : put_array_as_text)(out, *type.item, boost::json::parse(text).as_array());
}

}  // namespace

Fields fields_of(const std::vector<tables::Column>& columns) {
  constexpr std::size_t kMostColumns = std::numeric_limits<std::int16_t>::max();
  if (columns.size() > kMostColumns) {
    fail(ErrorCode::TooLarge, fmt::format("the Postgres protocol carries at most {} columns", kMostColumns));
  }
  Fields fields;
  for (const tables::Column& column : columns) fields.push_back({column.name, wire_type_of(column.type)});
  return fields;
}

Formats::Formats(Reader& reader) : codes_(reader.number<std::uint16_t>()) {
  for (std::int16_t& code : codes_) {
    code = reader.number<std::int16_t>();
    reader.require(code == 0 || code == 1);
  }
}

void Formats::require_fit(std::size_t values) const {
  if (codes_.size() <= 1 || codes_.size() == values) return;
  refuse(state::kProtocolViolation, fmt::format("{} formats were given for {} values", codes_.size(), values));
}

void send_description(Wire& wire, const Fields& fields, const Formats& formats) {
  if (fields.empty()) return wire.send('n');
  formats.require_fit(fields.size());
  std::string body;
  put<std::int16_t>(body, fields.size());
  for (std::size_t place = 0; const Field& field : fields) {
    put_text(body, field.name);
    put<std::int32_t>(body, 0);  // It is no column of a table.
    put<std::int16_t>(body, 0);
    put<std::int32_t>(body, field.type.oid());
    put<std::int16_t>(body, field.type.size());
    put<std::int32_t>(body, field.type.modifier);
    put<std::int16_t>(body, formats.binary(place++));
  }
  wire.send('T', body);
}

void Rows::row(std::span<const sql::Cell> cells) {
  for (const sql::Cell& cell : cells) {
    if (cells_.size() + cell.value_or("").size() > most_bytes_) {
      fail(ErrorCode::TooLarge, "the result, with those of open cursors, is larger than 256 MiB; add a LIMIT");
    }
    put<std::int32_t>(cells_, cell ? std::ssize(*cell) : -1);
    cells_ += cell.value_or("");
  }
}

std::uint64_t Rows::send(Wire& wire, const Formats& formats, std::uint64_t most) {
  if (!fields.empty()) formats.require_fit(fields.size());
  std::uint64_t sent = 0;
  for (std::string body; sent < most && !exhausted(); ++sent, body.clear()) {
    Reader reader(std::string_view(cells_).substr(sent_bytes_));
    put<std::int16_t>(body, fields.size());
    for (std::size_t place = 0; place < fields.size(); ++place) {
      const auto length = reader.number<std::int32_t>();
      if (length < 0) {
        put<std::int32_t>(body, -1);
        continue;
      }
      const std::string_view text = reader.bytes(static_cast<std::size_t>(length));
      put_sized(body, [&] { put_value(body, fields[place].type, formats.binary(place), text); });
    }
    sent_bytes_ = cells_.size() - reader.rest().size();
    wire.send('D', body);
  }
  return sent;
}

}  // namespace precis::postgres
