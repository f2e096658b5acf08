#pragma once

#include <cstdint>
#include <span>

// The loops that merge dense sketches, with the widest vectors that the processor has. `totals` is at least as long.
namespace precis::summary {

void add_to(std::span<double> totals, std::span<const double> terms);
void add_to(std::span<double> totals, std::span<const std::int32_t> terms);
void add_to(std::span<std::int32_t> totals, std::span<const std::int32_t> terms);
void add_to(std::span<std::uint64_t> totals, std::span<const std::uint64_t> terms);
void add_to(std::span<std::uint64_t> totals, std::span<const std::uint16_t> terms);
void add_to(std::span<std::uint16_t> totals, std::span<const std::uint16_t> terms);
void keep_greater(std::span<std::uint8_t> totals, std::span<const std::uint8_t> others);

std::size_t count_empty(std::span<const std::uint8_t> registers);
// Of 2^-register. A term below 2^-40 counts as none, which would take 10^12 keys in each register to matter.
double sum_of_halvings(std::span<const std::uint8_t> registers);

}  // namespace precis::summary
