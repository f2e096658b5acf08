#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

// The search's view of a workload: numbers alone.
namespace precis::planner {

inline constexpr double kUnlimited = std::numeric_limits<double>::infinity();

struct Load {
  double cost = 0;
  double memory = 0;

  Load operator+(Load more) const { return {cost + more.cost, memory + more.memory}; }
  Load operator*(double factor) const { return {cost * factor, memory * factor}; }
  auto operator<=>(const Load&) const = default;
};

// How much of a build an option needs: a length of history, or a rate.
struct Use {
  std::uint32_t build;
  double amount = 0;

  auto operator<=>(const Use&) const = default;
};

// Choose for each query either `raw`, or one option for each of its demands. A plan pays for each chosen option, and
// once for each build that any of them uses, at the largest amount. Nothing is negative.
struct Problem {
  struct Build {
    Load fixed;
    Load per_unit;

    Load at(double amount) const { return fixed + (per_unit * amount); }
  };
  struct Option {
    Load own{};
    double latency = 0;
    std::vector<Use> uses{};   // Sorted, with no build twice.
    std::uint32_t number = 0;  // Its place in the original problem, which reductions leave alone.

    auto operator<=>(const Option&) const = default;
  };
  using Options = std::vector<Option>;
  struct Query {
    std::vector<Options> demands{};
    std::optional<Option> raw{};
    double latency_limit = kUnlimited;  // For the sum over its chosen options.

    bool raw_is_in_time() const { return raw && raw->latency <= latency_limit; }
    auto operator<=>(const Query&) const = default;
  };

  std::vector<Build> builds{};
  std::vector<Query> queries{};
  double memory_limit = kUnlimited;
};

// The place of the chosen option of each demand. Empty for `raw`.
using Picks = std::vector<std::uint32_t>;
using QueryGroups = std::vector<std::vector<std::size_t>>;

struct Search {
  bool optimal = true;
  double gap = 0;  // How far below the plan's price the optimum may lie.
  std::uint64_t candidates_checked = 0;
  bool all_candidates = true;  // Otherwise there were too many, and it searched the likeliest.
  QueryGroups components{};
  QueryGroups interchangeable_queries{};
  std::optional<double> runner_up_cost{};
};

struct Solution {
  std::vector<Picks> picks;
  Search search{};
};

}  // namespace precis::planner
