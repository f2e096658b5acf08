#pragma once

#include <string>

// Numbers for people, as Prometheus's template functions of these names write them.
namespace precis::rules::templates {

std::string humanize(double number);
std::string humanize_1024(double number);
std::string humanize_percentage(double ratio);
std::string humanize_duration(double seconds);
// Fails on a time that is more than 292 years from 1970.
std::string humanize_timestamp(double seconds);

}  // namespace precis::rules::templates
