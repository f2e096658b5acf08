#include "planner/account.h"

#include <algorithm>
#include <ranges>

namespace precis::planner {
namespace {

template <class Value, class Measure>
Value sum_over(const Problem::Query& query, const Picks& picks, Measure measure) {
  if (picks.empty()) return measure(*query.raw);
  Value sum{};
  for (std::size_t demand = 0; demand < picks.size(); ++demand)
    sum = sum + measure(query.demands[demand][picks[demand]]);
  return sum;
}

}  // namespace

Account::Account(const Problem& problem, const std::vector<Picks>& picks) : Account(problem) {
  for (std::size_t query = 0; query < picks.size(); ++query) add(problem.queries[query], picks[query]);
}

std::optional<double> Account::amount(std::uint32_t build) const {
  return amounts_[build].empty() ? std::nullopt : std::optional(amounts_[build].back());
}

Load Account::extra(const Problem::Option& option) const {
  Load load = option.own;
  for (const Use& use : option.uses) {
    const Problem::Build& build = problem_.builds[use.build];
    const std::optional<double> held = amount(use.build);
    load = load + (held ? build.per_unit * std::max(use.amount - *held, 0.0) : build.at(use.amount));
  }
  return load;
}

Load Account::add(const Problem::Option& option) {
  const Load load = extra(option);
  for (const Use& use : option.uses) {
    std::vector<double>& amounts = amounts_[use.build];
    amounts.insert(std::ranges::upper_bound(amounts, use.amount), use.amount);
  }
  total_ = total_ + load;
  return load;
}

Load Account::remove(const Problem::Option& option) {
  for (const Use& use : option.uses) {
    std::vector<double>& amounts = amounts_[use.build];
    amounts.erase(std::ranges::upper_bound(amounts, use.amount) - 1);
  }
  const Load load = extra(option);
  total_ = total_ + (load * -1);
  return load;
}

Load Account::add(const Problem::Query& query, const Picks& picks) {
  return sum_over<Load>(query, picks, [&](const Problem::Option& option) { return add(option); });
}

Load Account::remove(const Problem::Query& query, const Picks& picks) {
  return sum_over<Load>(query, picks, [&](const Problem::Option& option) { return remove(option); });
}

std::optional<Picks> Account::cheapest_served(const Problem::Query& query, double memory_left) {
  double spare_latency = query.latency_limit;
  for (const Problem::Options& options : query.demands) spare_latency -= least_latency(options);
  const Load before = total_;
  Picks picks;
  for (const Problem::Options& options : query.demands) {
    const double least = least_latency(options);
    std::optional<std::uint32_t> best;
    double best_cost = kUnlimited;
    for (std::uint32_t place = 0; place < options.size(); ++place) {
      const Load load = extra(options[place]);
      const bool fits = load.memory <= memory_left && options[place].latency - least <= spare_latency;
      if (!fits || load.cost >= best_cost) continue;
      best = place;
      best_cost = load.cost;
    }
    if (!best) break;
    picks.push_back(*best);
    spare_latency -= options[*best].latency - least;
    memory_left -= add(options[*best]).memory;
  }
  if (!picks.empty()) remove(query, picks);
  total_ = before;
  return !picks.empty() && picks.size() == query.demands.size() ? std::optional(picks) : std::nullopt;
}

double latency_of(const Problem::Query& query, const Picks& picks) {
  return sum_over<double>(query, picks, [](const Problem::Option& option) { return option.latency; });
}

double least_latency(const Problem::Options& options) {
  return std::ranges::fold_left(options | std::views::transform(&Problem::Option::latency), kUnlimited,
                                std::ranges::min);
}

void improve(const Problem& problem, std::vector<Picks>& picks) {
  constexpr int kPasses = 8;
  Account account(problem, picks);
  bool changed = true;
  for (int pass = 0; pass < kPasses && std::exchange(changed, false); ++pass) {
    for (auto [query, chosen] : std::views::zip(problem.queries, picks)) {
      double best_cost = account.remove(query, chosen).cost;
      const double memory_left = problem.memory_limit - account.total().memory;
      for (const auto& other : {account.cheapest_served(query, memory_left),
                                query.raw_is_in_time() ? std::optional(Picks()) : std::nullopt}) {
        if (!other) continue;
        const Load load = account.add(query, *other);
        account.remove(query, *other);
        if (load.memory > memory_left || load.cost >= best_cost * (1 - 1e-12)) continue;
        best_cost = load.cost;
        chosen = *other;
        changed = true;
      }
      account.add(query, chosen);
    }
  }
}

// Every query starts out served, since a summary often pays only once it has several readers.
std::vector<Picks> greedy_plan(const Problem& problem) {
  Account account(problem);
  std::vector<Picks> picks;
  for (const Problem::Query& query : problem.queries) {
    account.add(query, picks.emplace_back(account.cheapest_served(query, kUnlimited).value_or(Picks())));
  }
  if (problem.memory_limit == kUnlimited) improve(problem, picks);
  return picks;
}

}  // namespace precis::planner
