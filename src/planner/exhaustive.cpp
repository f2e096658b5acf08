#include "planner/exhaustive.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace precis::planner {
namespace {

constexpr std::uint64_t kTriesLimit = 2'000'000'000;
constexpr std::size_t kDemandsLimit = 1000;
constexpr double kUnused = -1;

[[noreturn]] void give_up() {
  fail(ErrorCode::TooLarge, "the workload has too many plans to try them all; leave out --exhaustive");
}

class Enumeration {
 public:
  explicit Enumeration(const Problem& problem)
      : problem_(problem), amounts_(problem.builds.size(), kUnused), picks_(problem.queries.size()) {}

  std::optional<Solution> run() {
    choose_query(0, {});
    if (!best_) return std::nullopt;
    std::vector<std::size_t> all(picks_.size());
    std::ranges::iota(all, 0);
    return Solution{*best_,
                    {.candidates_checked = tries_,
                     .components = {all},
                     .runner_up_cost = second_cost_ < kUnlimited ? std::optional(second_cost_) : std::nullopt}};
  }

 private:
  void choose_query(std::size_t index, Load load) {
    if (index == picks_.size()) return record(load.cost);
    const Problem::Query& query = problem_.queries[index];
    if (!query.demands.empty()) choose_demand(index, load, 0);
    if (query.raw && query.raw->latency <= query.latency_limit) {
      with(*query.raw, load, [&](Load more) { choose_query(index + 1, more); });
    }
  }

  void choose_demand(std::size_t index, Load load, double latency) {
    const Problem::Query& query = problem_.queries[index];
    Picks& picks = picks_[index];
    if (picks.size() == query.demands.size()) return choose_query(index + 1, load);
    for (std::uint32_t place = 0; const Problem::Option& option : query.demands[picks.size()]) {
      picks.push_back(place++);
      if (latency + option.latency <= query.latency_limit) {
        with(option, load, [&](Load more) { choose_demand(index, more, latency + option.latency); });
      }
      picks.pop_back();
    }
  }

  template <class Continue>
  void with(const Problem::Option& option, Load load, Continue go_on) {
    if (++tries_ > kTriesLimit) give_up();
    load = load + option.own;
    for (const auto [number, amount] : option.uses) {
      const Problem::Build& build = problem_.builds[number];
      double& held = amounts_[number];
      undo_.push_back(held);
      load = load + (held == kUnused ? build.at(amount) : build.per_unit * std::max(amount - held, 0.0));
      held = std::max(held, amount);
    }
    if (load.memory <= problem_.memory_limit && load.cost < second_cost_) go_on(load);
    for (auto use = option.uses.rbegin(); use != option.uses.rend(); ++use) {
      amounts_[use->build] = undo_.back();
      undo_.pop_back();
    }
  }

  void record(double cost) {
    second_cost_ = std::max(cost, best_cost_);
    if (cost >= best_cost_) return;
    best_cost_ = cost;
    best_ = picks_;
  }

  const Problem& problem_;
  std::vector<double> amounts_;
  std::vector<double> undo_;
  std::vector<Picks> picks_;
  std::optional<std::vector<Picks>> best_;
  double best_cost_ = kUnlimited;
  double second_cost_ = kUnlimited;
  std::uint64_t tries_ = 0;
};

}  // namespace

std::optional<Solution> search_exhaustively(const Problem& problem) {
  std::size_t depth = 0;
  for (const Problem::Query& query : problem.queries) depth += 1 + query.demands.size();
  if (depth > kDemandsLimit) give_up();
  return Enumeration(problem).run();
}

}  // namespace precis::planner
