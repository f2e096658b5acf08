#pragma once

#include <string_view>

#include "promql/dialect.h"

namespace precis::script {

inline constexpr std::string_view kNewestVersion = "3.14";

// What the probes would learn from a version such as 2.42, run as the scripts run it: with experimental functions on.
// Fails on a version that precis does not know.
promql::Dialect dialect_of(std::string_view version);

}  // namespace precis::script
