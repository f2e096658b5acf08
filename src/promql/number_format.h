#pragma once

#include <cstddef>
#include <string>

namespace precis::promql {

inline constexpr std::size_t kLongestSampleText = 32;

// The shortest digits that read back exactly, never with an exponent: scalars and count_values.
std::string format_plain(double value);
// The same, but with an exponent below 1e-6 and from 1e21: the samples of a reply. Returns the end of what it wrote.
char* format_sample(double value, char* out);

}  // namespace precis::promql
