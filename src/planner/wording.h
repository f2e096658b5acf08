#pragma once

#include <string>

#include "planner/choice.h"

// Quantities and parts of a plan, as a person reads them.
namespace precis::planner {

std::string describe_bytes(double bytes);
std::string describe_time(double nanoseconds);
std::string describe_form(const Form& form);
std::string describe_panes(Millis width, int levels);

// A name or a query may hold anything, and must stay one line of plain text.
std::string one_line(std::string_view text);
std::string counted(std::size_t count, std::string_view one, std::string_view many);

// A sketch's size, under the names that its literature uses.
std::vector<std::pair<std::string_view, double>> parameters_of(const Form& form);

}  // namespace precis::planner
