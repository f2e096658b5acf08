#pragma once

#include <string>

namespace precis::http {

// The scheme and the host, which may be shown: a path may hold a tenant's secret, and a password may stand before the
// host.
std::string origin_of(std::string_view url);

}  // namespace precis::http
