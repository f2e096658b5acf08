#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "postgres/types.h"

// A parameter goes into its statement as a constant, since a view is chosen, and its time range cut, by the values.
namespace precis::postgres {

struct Argument {
  std::optional<WireType> type;  // Unset if neither the client nor the statement settles it.
  bool binary = false;
  std::optional<std::string_view> bytes{};
  bool stays_open = false;  // It remains $n.
};

// The greatest n of any $n.
std::size_t count_parameters(std::string_view statement);

// Gives each open parameter that is cast, as in $1::date[], that type.
void take_types_of_casts(std::string_view statement, std::span<std::optional<WireType>> parameters);

// Refuses a value that is not of its type.
std::string with_arguments(std::string_view statement, std::span<const Argument> arguments);

// Some value of the type, to describe a statement by.
Argument sample_of(const std::optional<WireType>& type);

}  // namespace precis::postgres
