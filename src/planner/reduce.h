#pragma once

#include <span>

#include "planner/problem.h"

// Ways to shrink a problem that keep its optimum. Each says why it does.
namespace precis::planner {

// The number of an option that stands for leaving its whole query to the raw engine.
inline constexpr std::uint32_t kRawNumber = std::numeric_limits<std::uint32_t>::max();

// Sets of queries such that no two sets can use one build. A plan's price is then the sum of theirs, so each can be
// solved alone unless a memory limit ties them.
QueryGroups components(const Problem& problem);
// These queries and their builds alone, with no memory limit.
Problem part_of(const Problem& problem, std::span<const std::size_t> queries);

// Drops the options that break a limit whatever else is chosen. False if that leaves a query with no way at all.
bool drop_infeasible(Problem& problem);

// Replaces queries that have the same options with one that costs as much as they all. Returns those behind each.
//
// Take any plan, and of such queries the one whose own load is cheapest. The others can copy its choice: the builds
// are paid for, and its latency fits them too. Under a memory limit that could overrun it, so there it is done only
// for queries whose options hold no memory of their own.
QueryGroups merge_interchangeable(Problem& problem);

// Drops options and builds that no cheapest plan needs, and takes out what every plan pays.
void reduce(Problem& problem);

}  // namespace precis::planner
