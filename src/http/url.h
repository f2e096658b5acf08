#pragma once

#include <optional>
#include <string>

namespace precis::http {

// The scheme and the host, which may be shown: a path may hold a tenant's secret, and a password may stand before the
// host.
std::string origin_of(std::string_view url);

// For a part of a URL, in which `+` is itself. Nothing if an escape is malformed.
std::optional<std::string> percent_decoded(std::string_view text);

// Whether some server could read a segment of this path as `..`.
bool may_climb(std::string_view path);

}  // namespace precis::http
