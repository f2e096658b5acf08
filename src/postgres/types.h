#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

// Which of Postgres's types stands for each of DuckDB's.
namespace precis::postgres {

// Postgres's own numbers.
enum class Oid : std::uint16_t {
  Bool = 16,
  Bytea = 17,
  Name = 19,
  Int8 = 20,
  Int2 = 21,
  Int4 = 23,
  Text = 25,
  ObjectId = 26,
  Json = 114,
  Float4 = 700,
  Float8 = 701,
  Bpchar = 1042,
  Varchar = 1043,
  Date = 1082,
  Time = 1083,
  Timestamp = 1114,
  TimestampTz = 1184,
  Interval = 1186,
  TimeTz = 1266,
  Numeric = 1700,
  Uuid = 2950,
  Jsonb = 3802,
};

struct Type {
  Oid oid;
  std::uint32_t array_oid;
  std::string_view name;
  std::string_view sql_name;
  char category;
  int size;                 // In binary. -1 if it varies.
  std::string_view duckdb;  // What a parameter of this type becomes.
  std::string_view sample;  // Stands in for a parameter while a statement is described. Empty: NULL does.
};
std::span<const Type> all_types();

struct WireType {
  const Type* item;
  bool is_array = false;
  std::int32_t modifier = -1;  // A numeric's precision and scale.

  std::uint32_t oid() const { return is_array ? item->array_oid : static_cast<std::uint32_t>(item->oid); }
  int size() const { return is_array ? -1 : item->size; }
};

// A list of plain values is an array. Any other nested type is json, and a type with no counterpart is text.
WireType wire_type_of(std::string_view duckdb_type);
std::optional<WireType> wire_type_numbered(std::uint32_t oid);

}  // namespace precis::postgres
