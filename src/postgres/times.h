#pragma once

#include <string>
#include <string_view>

#include "postgres/types.h"
#include "postgres/wire.h"

// Dates, times and intervals, between DuckDB's text and Postgres's two formats.
namespace precis::postgres {

void put_time_as_text(std::string& out, Oid type, std::string_view duckdb_text);
void put_time_as_binary(std::string& out, Oid type, std::string_view duckdb_text);

// Both give DuckDB's text. As in Postgres, a type that has no time zone ignores an offset.
std::string time_from_text(Oid type, std::string_view text);
std::string time_from_binary(Oid type, Reader& reader);

}  // namespace precis::postgres
