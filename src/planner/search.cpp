#include "planner/search.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "base/parallel.h"
#include "planner/account.h"
#include "planner/integer_program.h"
#include "planner/reduce.h"

namespace precis::planner {
namespace {

using AllPicks = std::vector<Picks>;

std::vector<std::size_t> all_queries(const Problem& problem) {
  return std::views::iota(std::size_t{0}, problem.queries.size()) | std::ranges::to<std::vector>();
}

// From places among the options that are left to those in the original problem.
Picks original(const Problem::Query& query, const Picks& picks) {
  Picks numbers;
  for (const auto [options, place] : std::views::zip(query.demands, picks)) numbers.push_back(options[place].number);
  return std::ranges::contains(numbers, kRawNumber) ? Picks() : numbers;
}

bool is_settled(const Problem::Query& query) {
  return !query.raw && std::ranges::all_of(query.demands, [](const auto& options) { return options.size() == 1; });
}

// The other way round. An option that has been dropped gives way to the one with the least memory.
Picks nearest(const Problem& problem, const Problem::Query& query, const Picks& numbers) {
  if (numbers.empty() && query.raw) return {};
  const Account nothing(problem);
  Picks picks;
  for (const Problem::Options& options : query.demands) {
    const std::uint32_t wanted = numbers.empty() ? kRawNumber : numbers[picks.size()];
    const auto found = std::ranges::min_element(options, {}, [&](const Problem::Option& option) {
      return std::pair(option.number != wanted, nothing.extra(option).memory);
    });
    picks.push_back(static_cast<std::uint32_t>(found - options.begin()));
  }
  return picks;
}

std::optional<AllPicks> start_from(const Problem& problem, const QueryGroups& classes, const AllPicks& hint) {
  AllPicks start;
  for (const auto [query, members] : std::views::zip(problem.queries, classes)) {
    start.push_back(nearest(problem, query, hint[members.front()]));
    if (latency_of(query, start.back()) <= query.latency_limit) continue;
    start.back() = query.raw ? Picks() : Account(problem).cheapest_served(query, kUnlimited).value();
  }
  if (Account(problem, start).total().memory > problem.memory_limit) return std::nullopt;
  improve(problem, start);
  return start;
}

// The problem has no infeasible options. With a `hint`, a plan for its queries, its memory limit counts.
std::optional<Solution> solve(Problem problem, const AllPicks* hint, Instant deadline) {
  Solution solution{AllPicks(problem.queries.size())};
  const QueryGroups classes = merge_interchangeable(problem);
  reduce(problem);
  for (const std::vector<std::size_t>& members :
       hint != nullptr ? QueryGroups{all_queries(problem)} : components(problem)) {
    Problem part = part_of(problem, members);
    part.memory_limit = problem.memory_limit;
    std::optional<AllPicks> picks = hint != nullptr ? start_from(part, classes, *hint) : greedy_plan(part);
    if (!std::ranges::all_of(part.queries, is_settled)) {
      Solved solved = solve_integer_program(part, std::move(picks), deadline);
      picks = std::move(solved.picks);
      if (picks && !solved.proven) {
        solution.search.optimal = false;
        solution.search.gap += std::max(Account(part, *picks).total().cost - solved.lower_bound, 0.0);
      }
    }
    if (!picks) return std::nullopt;
    for (std::size_t place = 0; place < members.size(); ++place) {
      for (const std::size_t query : classes[members[place]]) {
        solution.picks[query] = original(part.queries[place], (*picks)[place]);
      }
    }
  }
  solution.search.interchangeable_queries = classes;
  std::erase_if(solution.search.interchangeable_queries, [](const auto& members) { return members.size() == 1; });
  return solution;
}

std::optional<Solution> solve_without_memory_limit(const Problem& problem, Instant deadline) {
  const QueryGroups groups = components(problem);
  std::vector<std::optional<Solution>> solved(groups.size());
  parallel_for(groups.size(), 50'000, [&](std::size_t group) {
    Problem part = part_of(problem, groups[group]);
    // What is too large by itself can go at once.
    part.memory_limit = problem.memory_limit;
    if (!drop_infeasible(part)) return;
    part.memory_limit = kUnlimited;
    solved[group] = solve(std::move(part), nullptr, deadline);
  });

  Solution whole{AllPicks(problem.queries.size()), {.components = groups}};
  for (auto [members, part] : std::views::zip(groups, solved)) {
    if (!part) return std::nullopt;
    for (auto [query, picks] : std::views::zip(members, part->picks)) whole.picks[query] = std::move(picks);
    for (std::vector<std::size_t>& alike : part->search.interchangeable_queries) {
      for (std::size_t& query : alike) query = members[query];
      whole.search.interchangeable_queries.push_back(std::move(alike));
    }
    whole.search.optimal = whole.search.optimal && part->search.optimal;
    whole.search.gap += part->search.gap;
  }
  return whole;
}

// Leaves to the raw engine the components that save least for their memory, until the rest fit.
AllPicks shed_memory(const Problem& problem, const Solution& unlimited) {
  AllPicks picks = unlimited.picks;
  Account account(problem, picks);
  const auto change = [&](const std::vector<std::size_t>& members, bool to_raw) {
    const Load before = account.total();
    for (const std::size_t index : members) {
      const Problem::Query& query = problem.queries[index];
      account.remove(query, picks[index]);
      account.add(query, picks[index] = to_raw && query.raw_is_in_time() ? Picks() : unlimited.picks[index]);
    }
    return (account.total().cost - before.cost) / std::max(before.memory - account.total().memory, 1.0);
  };
  std::vector<std::pair<double, const std::vector<std::size_t>*>> by_worth;
  for (const std::vector<std::size_t>& members : unlimited.search.components) {
    by_worth.emplace_back(change(members, true), &members);
    change(members, false);
  }
  std::ranges::sort(by_worth);
  for (const auto& [worth, members] : by_worth) {
    if (account.total().memory > problem.memory_limit) change(*members, true);
  }
  return picks;
}

}  // namespace

// A cheapest plan that fits the memory limit by itself is also the cheapest one under it.
std::optional<Solution> search(const Problem& problem, Instant deadline) {
  std::optional<Solution> solution = solve_without_memory_limit(problem, deadline);
  if (solution && Account(problem, solution->picks).total().memory > problem.memory_limit) {
    const double lower_bound = Account(problem, solution->picks).total().cost - solution->search.gap;
    const AllPicks hint = shed_memory(problem, *solution);
    Problem whole = problem;
    drop_infeasible(whole);
    solution = solve(std::move(whole), &hint, deadline);
    if (!solution) return std::nullopt;
    solution->search.components = {all_queries(problem)};
    solution->search.gap = std::min(solution->search.gap, Account(problem, solution->picks).total().cost - lower_bound);
  }
  if (!solution) return std::nullopt;
  for (const Problem::Query& query : problem.queries) {
    solution->search.candidates_checked +=
        std::ranges::distance(query.demands | std::views::join) + (query.raw ? 1 : 0);
  }
  return solution;
}

}  // namespace precis::planner
