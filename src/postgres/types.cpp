#include "postgres/types.h"

#include <re2/re2.h>

#include <algorithm>
#include <array>

#include "tables/sql_text.h"

namespace precis::postgres {
namespace {

// Where several become the same type of DuckDB's, the first is that type's counterpart.
constexpr auto kTypes = std::to_array<Type>({
    {Oid::Bool, 1000, "bool", "boolean", 'B', 1, "BOOLEAN", "t"},
    {Oid::Int2, 1005, "int2", "smallint", 'N', 2, "SMALLINT", "1"},
    {Oid::Int4, 1007, "int4", "integer", 'N', 4, "INTEGER", "1"},
    {Oid::Int8, 1016, "int8", "bigint", 'N', 8, "BIGINT", "1"},
    {Oid::ObjectId, 1028, "oid", "oid", 'N', 4, "BIGINT", "1"},
    {Oid::Float4, 1021, "float4", "real", 'N', 4, "FLOAT", "1"},
    {Oid::Float8, 1022, "float8", "double precision", 'N', 8, "DOUBLE", "1"},
    {Oid::Numeric, 1231, "numeric", "numeric", 'N', -1, "DECIMAL", "1"},
    {Oid::Text, 1009, "text", "text", 'S', -1, "VARCHAR", ""},
    {Oid::Varchar, 1015, "varchar", "character varying", 'S', -1, "VARCHAR", ""},
    {Oid::Bpchar, 1014, "bpchar", "character", 'S', -1, "VARCHAR", ""},
    {Oid::Name, 1003, "name", "name", 'S', -1, "VARCHAR", ""},
    {Oid::Bytea, 1001, "bytea", "bytea", 'U', -1, "BLOB", "\\x"},
    {Oid::Json, 199, "json", "json", 'U', -1, "JSON", "1"},
    {Oid::Jsonb, 3807, "jsonb", "jsonb", 'U', -1, "JSON", "1"},
    {Oid::Uuid, 2951, "uuid", "uuid", 'U', 16, "UUID", ""},
    {Oid::Date, 1182, "date", "date", 'D', 4, "DATE", "2000-01-01"},
    {Oid::Time, 1183, "time", "time without time zone", 'D', 8, "TIME", "00:00:00"},
    {Oid::TimeTz, 1270, "timetz", "time with time zone", 'D', 12, "TIME WITH TIME ZONE", "00:00:00+00"},
    {Oid::Timestamp, 1115, "timestamp", "timestamp without time zone", 'D', 8, "TIMESTAMP", "2000-01-01"},
    {Oid::TimestampTz, 1185, "timestamptz", "timestamp with time zone", 'D', 8, "TIMESTAMP WITH TIME ZONE",
     "2000-01-01"},
    {Oid::Interval, 1187, "interval", "interval", 'T', 16, "INTERVAL", "1 day"},
});

// The narrowest that holds each value, but for nanoseconds.
constexpr auto kNearest = std::to_array<std::pair<std::string_view, Oid>>({
    {"TINYINT", Oid::Int2},
    {"UTINYINT", Oid::Int2},
    {"USMALLINT", Oid::Int4},
    {"UINTEGER", Oid::Int8},
    {"UBIGINT", Oid::Numeric},
    {"HUGEINT", Oid::Numeric},
    {"UHUGEINT", Oid::Numeric},
    {"BIGNUM", Oid::Numeric},
    {"TIMESTAMP_S", Oid::Timestamp},
    {"TIMESTAMP_MS", Oid::Timestamp},
    {"TIMESTAMP_NS", Oid::Timestamp},
    {"TIME_NS", Oid::Time},
});

const Type* type_numbered(Oid oid) { return std::ranges::find(kTypes, oid, &Type::oid); }

}  // namespace

std::span<const Type> all_types() { return kTypes; }

WireType wire_type_of(std::string_view duckdb_type) {
  if (tables::is_nested(duckdb_type)) {
    const std::string_view item = duckdb_type.substr(0, duckdb_type.rfind('['));
    if (!duckdb_type.ends_with(']') || tables::is_nested(item)) return {type_numbered(Oid::Json)};
    WireType array = wire_type_of(item);
    array.is_array = true;
    return array;
  }
  if (const auto* const same = std::ranges::find(kTypes, duckdb_type, &Type::duckdb); same != kTypes.end())
    return {same};
  for (const auto& [name, oid] : kNearest) {
    if (name == duckdb_type) return {type_numbered(oid)};
  }
  static const RE2 decimal(R"(DECIMAL\((\d+), ?(\d+)\))");
  int precision = 0;
  int scale = 0;
  if (!RE2::FullMatch(duckdb_type, decimal, &precision, &scale)) return {type_numbered(Oid::Text)};
  return {type_numbered(Oid::Numeric), false, (precision << 16) + scale + 4};
}

std::optional<WireType> wire_type_numbered(std::uint32_t oid) {
  for (const Type& type : kTypes) {
    if (WireType{&type}.oid() == oid || type.array_oid == oid) return WireType{&type, type.array_oid == oid};
  }
  return std::nullopt;
}

}  // namespace precis::postgres
