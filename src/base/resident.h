#pragma once

#include <cstddef>

namespace precis {

// The process's own pages that are in memory, without those of its code and files. Zero if the system does not say.
std::size_t resident_bytes();

}  // namespace precis
