#include "summary/lanes.h"

#include <algorithm>

// The choice among clones is made while the program loads, before ThreadSanitizer is ready for it.
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#define PRECIS_WIDEST [[gnu::target_clones("arch=x86-64-v4", "avx2", "default")]]
#else
#define PRECIS_WIDEST
#endif

namespace precis::summary {

namespace {

template <class Total, class Term>
[[gnu::always_inline]] inline void add_each(Total* totals, const Term* terms, std::size_t count) {
  for (std::size_t index = 0; index < count; ++index) totals[index] += terms[index];
}

}  // namespace

PRECIS_WIDEST void add_to(std::span<double> totals, std::span<const double> terms) {
  add_each(totals.data(), terms.data(), terms.size());
}

PRECIS_WIDEST void add_to(std::span<double> totals, std::span<const std::int32_t> terms) {
  add_each(totals.data(), terms.data(), terms.size());
}

PRECIS_WIDEST void add_to(std::span<std::int32_t> totals, std::span<const std::int32_t> terms) {
  add_each(totals.data(), terms.data(), terms.size());
}

PRECIS_WIDEST void add_to(std::span<std::uint64_t> totals, std::span<const std::uint64_t> terms) {
  add_each(totals.data(), terms.data(), terms.size());
}

PRECIS_WIDEST void add_to(std::span<std::uint64_t> totals, std::span<const std::uint16_t> terms) {
  add_each(totals.data(), terms.data(), terms.size());
}

PRECIS_WIDEST void add_to(std::span<std::uint16_t> totals, std::span<const std::uint16_t> terms) {
  add_each(totals.data(), terms.data(), terms.size());
}

PRECIS_WIDEST void keep_greater(std::span<std::uint8_t> totals, std::span<const std::uint8_t> others) {
  for (std::size_t index = 0; index < others.size(); ++index) totals[index] = std::max(totals[index], others[index]);
}

PRECIS_WIDEST std::size_t count_empty(std::span<const std::uint8_t> registers) {
  std::uint32_t count = 0;
  for (const std::uint8_t held : registers) count += held == 0 ? 1 : 0;
  return count;
}

PRECIS_WIDEST double sum_of_halvings(std::span<const std::uint8_t> registers) {
  std::uint64_t sum = 0;
  for (const std::uint8_t held : registers) sum += std::uint64_t{1} << 40 >> (held & 63);
  return static_cast<double>(sum) * 0x1p-40;
}

}  // namespace precis::summary
