#include "postgres/parameters.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <vector>

#include "postgres/times.h"
#include "postgres/wire.h"
#include "sql/session_pool.h"
#include "sql/tokens.h"
#include "tables/sql_text.h"

namespace precis::postgres {
namespace {

using sql::Token;
using Item = std::optional<std::string>;

constexpr int kMostDecimalDigits = 38;

[[noreturn]] void refuse_text(std::string_view type, std::string_view text) {
  refuse(state::kBadText, fmt::format("invalid input syntax for type {}: \"{}\"", type, text));
}

std::string numeric_from_binary(Reader& reader) {
  const int count = reader.number<std::uint16_t>();
  const int weight = reader.number<std::int16_t>();
  const auto sign = reader.number<std::uint16_t>();
  const auto scale = reader.number<std::uint16_t>();
  if (sign >= 0xC000) return sign == 0xC000 ? "NaN" : sign == 0xD000 ? "Infinity" : "-Infinity";
  if (std::max<int>(4 * std::abs(weight), scale) > 2 * kMostDecimalDigits) {
    refuse(state::kOutOfRange, fmt::format("a numeric has at most {} digits", kMostDecimalDigits));
  }
  std::string whole = sign == 0 ? "0" : "-0";
  std::string fraction(4 * static_cast<std::size_t>(std::max(-weight - 1, 0)), '0');
  for (int place = 0; place < std::max(count, weight + 1); ++place) {
    const int digit = place < count ? reader.number<std::uint16_t>() : 0;
    reader.require(digit < 10'000);
    (place <= weight ? whole : fraction) += fmt::format("{:04}", digit);
  }
  fraction.resize(scale, '0');
  return scale == 0 ? whole : whole + '.' + fraction;
}

// As the client would have written it as text.
std::string text_from_binary(const Type& type, std::string_view bytes) {
  Reader reader(bytes, state::kBadBinary);
  const auto read = [&]() -> std::string {
    if (type.category == 'D' || type.category == 'T') return time_from_binary(type.oid, reader);
    switch (type.oid) {
      case Oid::Bool: return reader.number<std::int8_t>() == 0 ? "f" : "t";
      case Oid::Int2: return std::to_string(reader.number<std::int16_t>());
      case Oid::Int4: return std::to_string(reader.number<std::int32_t>());
      case Oid::Int8: return std::to_string(reader.number<std::int64_t>());
      case Oid::ObjectId: return std::to_string(reader.number<std::uint32_t>());
      case Oid::Float4: return fmt::to_string(std::bit_cast<float>(reader.number<std::int32_t>()));
      case Oid::Float8: return fmt::to_string(std::bit_cast<double>(reader.number<std::int64_t>()));
      case Oid::Numeric: return numeric_from_binary(reader);
      case Oid::Bytea: return "\\x" + absl::BytesToHexString(reader.rest());
      case Oid::Uuid: return absl::BytesToHexString(reader.bytes(16));
      case Oid::Jsonb: reader.require(reader.number<std::int8_t>() == 1); return std::string(reader.rest());
      default: return std::string(reader.rest());
    }
  };
  std::string text = read();
  reader.require(reader.at_end());
  return text;
}

// A DECIMAL with just the digits that it has, so that nothing is rounded.
std::string numeric_constant(std::string_view text) {
  static const RE2 special("(?i)nan|[+-]?inf(inity)?");
  if (RE2::FullMatch(text, special)) return tables::cast(tables::quoted_text(text), "DOUBLE");
  static const RE2 form(R"(([+-]?)(\d*)\.?(\d*)(?:[eE]([+-]?\d{1,3}))?)");
  std::string sign;
  std::string digits;
  std::string fraction;
  std::string exponent;
  if (!RE2::FullMatch(text, form, &sign, &digits, &fraction, &exponent) || (digits.empty() && fraction.empty())) {
    refuse_text("numeric", text);
  }
  digits += fraction;
  const auto shift = std::ssize(fraction) - (exponent.empty() ? 0 : std::stoi(exponent));
  const auto scale = static_cast<std::size_t>(std::max(shift, 0L));
  digits.append(static_cast<std::size_t>(std::max(-shift, 0L)), '0');
  digits.erase(0, digits.find_first_not_of('0'));
  const std::size_t precision = std::max({digits.size(), scale, 1UZ});
  if (precision > kMostDecimalDigits) {
    refuse(state::kOutOfRange, fmt::format("a numeric has at most {} digits", kMostDecimalDigits));
  }
  digits.insert(0, precision + 1 - digits.size(), '0');
  if (scale > 0) digits.insert(digits.size() - scale, ".");
  return fmt::format("CAST('{}{}' AS DECIMAL({}, {}))", sign, digits, precision, scale);
}

std::string bytea_constant(std::string_view text) {
  std::string bytes;
  if (!(text.starts_with("\\x") ? absl::HexStringToBytes(text.substr(2), &bytes) : absl::CUnescape(text, &bytes))) {
    refuse_text("bytea", text);
  }
  return fmt::format("from_hex('{}')", absl::BytesToHexString(bytes));
}

std::string constant_of(const Type& type, const Item& item) {
  if (!item) return tables::cast("NULL", type.duckdb);
  // With no cast it takes the type that its place calls for, as a string in the statement would.
  if (type.category == 'S') return '(' + tables::quoted_text(*item) + ')';
  std::string text(absl::StripAsciiWhitespace(*item));
  if (type.oid == Oid::Numeric) return numeric_constant(text);
  if (type.oid == Oid::Bytea) return bytea_constant(*item);
  // DuckDB would round a fraction.
  if (std::int64_t whole = 0; tables::is_integer(type.duckdb) && !absl::SimpleAtoi(text, &whole)) {
    refuse_text(type.sql_name, text);
  }
  if (type.category == 'D') text = time_from_text(type.oid, text);
  return tables::cast(tables::quoted_text(text), type.duckdb);
}

[[noreturn]] void refuse_dimensions() { refuse(state::kUnsupported, "an array parameter has one dimension"); }

std::vector<Item> items_from_binary(const Type& type, std::string_view bytes) {
  Reader reader(bytes, state::kBadBinary);
  const auto dimensions = reader.number<std::uint32_t>();
  if (dimensions > 1) refuse_dimensions();
  reader.number<std::int32_t>();  // Whether any is NULL.
  reader.require(reader.number<std::uint32_t>() == WireType{&type}.oid());
  std::vector<Item> items;
  if (dimensions == 0) return items;
  const auto count = reader.number<std::uint32_t>();
  reader.number<std::int32_t>();  // The first index.
  while (items.size() < count) {
    const auto length = reader.number<std::int32_t>();
    items.push_back(length < 0 ? Item() : text_from_binary(type, reader.bytes(static_cast<std::size_t>(length))));
  }
  reader.require(reader.at_end());
  return items;
}

std::vector<Item> items_from_text(std::string_view text) {
  static const RE2 empty(R"(\s*\{\s*\}\s*)");
  static const RE2 opening(R"(\s*\{)");
  static const RE2 element(R"re((?s)\s*(?:(")((?:[^"\\]|\\.)*)"|((?:[^"\\{},]|\\.)+?))\s*([,}]))re");
  static const RE2 escape(R"((?s)\\(.))");
  std::vector<Item> items;
  if (RE2::FullMatch(text, empty)) return items;
  std::string_view rest = text;
  if (!RE2::Consume(&rest, opening)) refuse_text("array", text);
  if (rest.starts_with('{')) refuse_dimensions();
  for (std::string quote, quoted, bare, after; after != "}";) {
    if (!RE2::Consume(&rest, element, &quote, &quoted, &bare, &after)) refuse_text("array", text);
    Item& item = items.emplace_back();
    if (absl::EqualsIgnoreCase(bare, "NULL")) continue;
    item = quote.empty() ? bare : quoted;
    RE2::GlobalReplace(&*item, escape, "\\1");
  }
  if (!absl::StripAsciiWhitespace(rest).empty()) refuse_text("array", text);
  return items;
}

WireType type_or_text(const Argument& argument) { return argument.type.value_or(wire_type_of("VARCHAR")); }

std::string listed_constants(const Argument& array) {
  const Type& type = *type_or_text(array).item;
  std::vector<std::string> constants;
  for (const Item& item : array.binary ? items_from_binary(type, *array.bytes) : items_from_text(*array.bytes)) {
    constants.push_back(constant_of(type, item));
  }
  return tables::join(constants);
}

std::string constant_of(const Argument& argument) {
  if (!argument.type && !argument.bytes) return "(NULL)";
  const WireType type = type_or_text(argument);
  if (!type.is_array) {
    return constant_of(*type.item, argument.bytes.transform([&](std::string_view bytes) {
      return argument.binary ? text_from_binary(*type.item, bytes) : std::string(bytes);
    }));
  }
  const std::string items = argument.bytes ? listed_constants(argument) : "";
  if (!items.empty()) return "([" + items + "])";
  return tables::cast(argument.bytes ? "[]" : "NULL", fmt::format("{}[]", type.item->duckdb));
}

std::size_t number_of(const Token& parameter) {
  std::size_t number = 0;
  if (!absl::SimpleAtoi(parameter.text.substr(1), &number) || number == 0 ||
      number > std::numeric_limits<std::uint16_t>::max()) {
    refuse(state::kNoParameter, fmt::format("there is no parameter {}", parameter.text));
  }
  return number;
}

struct Membership {
  std::size_t place;
  bool among;
};

// Drivers write `= ANY($1)` for IN. DuckDB would plan it as a join, which no view can serve.
std::optional<Membership> take_membership(std::string_view& rest, std::span<const Argument> arguments) {
  sql::Words words(rest);
  const bool among = words.take({"=", "any", "("});
  if (!among && !words.take({"<", ">", "all", "("}) && !words.take({"!", "=", "all", "("})) return std::nullopt;
  const Token parameter = words.next();
  if (parameter.kind != Token::Kind::Parameter || !words.take({")"})) return std::nullopt;
  const Argument& argument = arguments[number_of(parameter) - 1];
  if (!argument.bytes || (argument.type && !argument.type->is_array)) return std::nullopt;
  rest = words.rest();
  return Membership{number_of(parameter) - 1, among};
}

}  // namespace

std::size_t count_parameters(std::string_view statement) {
  std::size_t count = 0;
  while (!statement.empty()) {
    const Token token = sql::take_token(statement);
    if (token.kind == Token::Kind::Parameter) count = std::max(count, number_of(token));
  }
  return count;
}

void take_types_of_casts(std::string_view statement, std::span<std::optional<WireType>> parameters) {
  for (sql::Words words(statement); !words.at_end();) {
    const Token token = words.next();
    if (token.kind != Token::Kind::Parameter || parameters[number_of(token) - 1] || !words.take({":", ":"})) continue;
    const Token name = words.next();
    if (words.peek().is("with") || words.peek().is("(")) continue;
    for (const Type& type : all_types()) {
      if (name.is(type.name) || name.is(type.sql_name))
        parameters[number_of(token) - 1] = {&type, words.peek().is("[")};
    }
  }
}

std::string with_arguments(std::string_view statement, std::span<const Argument> arguments) {
  if (arguments.empty()) return std::string(statement);
  // Each is read once, however often it is used.
  std::vector<std::optional<std::string>> constants(arguments.size());
  std::vector<std::optional<std::string>> lists(arguments.size());
  std::string text;
  while (!statement.empty()) {
    const bool starts_operator = std::string_view("=<!").contains(statement[0]) &&
                                 (text.empty() || !std::string_view("<>!=").contains(text.back()));
    if (const auto membership = starts_operator ? take_membership(statement, arguments) : std::nullopt) {
      std::optional<std::string>& items = lists[membership->place];
      if (!items) items = listed_constants(arguments[membership->place]);
      text += fmt::format(" {}IN ({})", membership->among ? "" : "NOT ",
                          items->empty() ? "SELECT NULL WHERE false" : *items);
    } else if (const Token token = sql::take_token(statement); token.kind == Token::Kind::Comment) {
      // DuckDB would lose track of the strings that follow, and turn their no-break spaces into plain ones.
      text += absl::StrReplaceAll(token.text, {{"'", " "}, {"\"", " "}, {"$", " "}});
    } else if (token.kind != Token::Kind::Parameter || arguments[number_of(token) - 1].stays_open) {
      text += token.text;
    } else {
      std::optional<std::string>& constant = constants[number_of(token) - 1];
      if (!constant) constant = constant_of(arguments[number_of(token) - 1]);
      text += ' ' + *constant;
    }
    if (text.size() > sql::kMostSqlBytes) refuse(state::kPastLimit, "the SQL with its parameters is longer than 4 MiB");
  }
  return text;
}

Argument sample_of(const std::optional<WireType>& type) {
  if (!type || (!type->is_array && type->item->sample.empty())) return {type};
  return {type, false, type->is_array ? "{}" : type->item->sample};
}

}  // namespace precis::postgres
