#pragma once

#include <optional>
#include <set>
#include <string>

#include "postgres/catalog.h"

// The relations of pg_catalog and information_schema, as common table expressions.
namespace precis::postgres {

bool is_relation(std::string_view schema, std::string_view name);

// What follows WITH.
std::string define_relations(const std::set<std::string>& names, const Context& context);

// Of a table, as a cast to regclass gives it.
std::uint32_t oid_of_table(std::string_view name);

}  // namespace precis::postgres
