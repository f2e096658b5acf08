#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "postgres/settings.h"
#include "tables/schema.h"

// What clients ask about a Postgres server. DuckDB has a pg_catalog, but in it precis's tables are views, and the
// types are not those that go over the wire.
namespace precis::postgres {

// SQL that gives a session Postgres's information functions.
std::string catalog_functions();

struct Context {
  const Settings& settings;
  std::string_view database;
  std::int32_t process_id;
  std::function<tables::SnapshotPtr()> snapshot;
};

// The statement with definitions of the relations of pg_catalog and information_schema that it names, and with values
// for current_user and the like. One that has none of these stays as it is.
std::string with_catalog(std::string_view statement, const Context& context);

}  // namespace precis::postgres
