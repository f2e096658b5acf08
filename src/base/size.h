#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace precis {

// A positive number of bytes, such as 512MiB, 1.5GB or 4096.
std::optional<std::uint64_t> parse_size(std::string_view text);

}  // namespace precis
