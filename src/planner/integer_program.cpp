#include "planner/integer_program.h"

#include <interfaces/highs_c_api.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <memory>
#include <ranges>

#include "planner/account.h"

namespace precis::planner {
namespace {

using Option = Problem::Option;
using Terms = std::vector<std::pair<HighsInt, double>>;

// The solver's tolerances are absolute, so prices are scaled until a good plan costs this much.
constexpr double kScaledCost = 1e6;
constexpr double kTolerance = 1e-9;

// A column for each option, and for each amount at which a build may be wanted. A build's columns form a staircase:
// each pays for the rise above the one before, and needs that one.
class Program {
 public:
  Program(const Problem& problem, double reference_cost)
      : problem_(problem),
        scale_(reference_cost > 0 ? kScaledCost / reference_cost : 1),
        stairs_(problem.builds.size()) {
    for (const Problem::Query& query : problem.queries) {
      for (const Option& option : query.demands | std::views::join) add_stairs(option);
      if (query.raw) add_stairs(*query.raw);
    }
    for (std::size_t build = 0; build < stairs_.size(); ++build) add_build(problem.builds[build], stairs_[build]);
    first_option_ = static_cast<HighsInt>(costs_.size());
    for (const Problem::Query& query : problem.queries) add_query(query);
    if (problem.memory_limit < kUnlimited) add_limit(memory_, problem.memory_limit);
  }

  Solved solve(const std::optional<std::vector<Picks>>& start, Instant deadline) {
    const std::unique_ptr<void, void (*)(void*)> owner(Highs_create(), Highs_destroy);
    void* const highs = owner.get();
    Highs_setBoolOptionValue(highs, "output_flag", 0);
    Highs_setIntOptionValue(highs, "threads", 1);
    const auto columns = static_cast<HighsInt>(costs_.size());
    const std::vector<double> zeros(costs_.size(), 0);
    const std::vector<double> ones(costs_.size(), 1);
    Highs_passLp(highs, columns, static_cast<HighsInt>(starts_.size()), static_cast<HighsInt>(values_.size()),
                 kHighsMatrixFormatRowwise, kHighsObjSenseMinimize, 0, costs_.data(), zeros.data(), ones.data(),
                 lower_.data(), upper_.data(), starts_.data(), indexes_.data(), values_.data());
    std::vector<double> solution(costs_.size());
    const auto run = [&] {
      Highs_setDoubleOptionValue(highs, "time_limit", std::max(seconds(millis(deadline - Clock::now())), 0.001));
      Highs_run(highs);
      Highs_getSolution(highs, solution.data(), nullptr, nullptr, nullptr);
      return Highs_getModelStatus(highs);
    };

    // The relaxation is whole more often than not, and far quicker.
    Highs_setStringOptionValue(highs, "presolve", "off");
    HighsInt status = run();
    if (status != kHighsModelStatusOptimal) return {std::nullopt, 0, status == kHighsModelStatusInfeasible};
    const double relaxed = Highs_getObjectiveValue(highs) / scale_;
    if (auto picks = picks_of(solution)) return {std::move(picks), relaxed, true};

    const std::vector<HighsInt> whole(costs_.size(), kHighsVarTypeInteger);
    Highs_changeColsIntegralityByRange(highs, 0, columns - 1, whole.data());
    Highs_setStringOptionValue(highs, "presolve", "on");
    Highs_setDoubleOptionValue(highs, "mip_rel_gap", kTolerance);
    Highs_setDoubleOptionValue(highs, "mip_feasibility_tolerance", kTolerance);
    Highs_setBoolOptionValue(highs, "mip_heuristic_run_feasibility_jump", 0);
    if (start) Highs_setSolution(highs, solution_of(*start).data(), nullptr, nullptr, nullptr);
    status = run();
    if (status == kHighsModelStatusInfeasible) return {std::nullopt, 0, true};
    double bound = 0;
    Highs_getDoubleInfoValue(highs, "mip_dual_bound", &bound);
    std::optional<std::vector<Picks>> picks = picks_of(solution);
    const bool proven = picks && status == kHighsModelStatusOptimal;
    return {std::move(picks), std::max(bound / scale_, relaxed), proven};
  }

 private:
  using Stairs = std::map<double, HighsInt>;  // The column of each amount.

  void add_stairs(const Option& option) {
    for (const Use& use : option.uses) stairs_[use.build].emplace(use.amount, 0);
  }

  HighsInt add_column(Load load) {
    // Whatever costs this much is in no good plan, and a larger number would only upset the solver.
    costs_.push_back(std::min(load.cost * scale_, kScaledCost * 1e6));
    const auto column = static_cast<HighsInt>(costs_.size() - 1);
    if (load.memory > 0) memory_.emplace_back(column, load.memory);
    return column;
  }

  void add_row(const Terms& terms, double lower, double upper) {
    starts_.push_back(static_cast<HighsInt>(values_.size()));
    indexes_.append_range(terms | std::views::keys);
    values_.append_range(terms | std::views::values);
    lower_.push_back(lower);
    upper_.push_back(upper);
  }

  // Scaled so that the solver neither drops small terms nor forgives an overrun that matters.
  void add_limit(Terms terms, double limit) {
    constexpr double kScaledLimit = 1e4;
    for (auto& [column, value] : terms) value = std::min(value / std::max(limit, 1.0), 2.0) * kScaledLimit;
    add_row(terms, -kUnlimited, limit / std::max(limit, 1.0) * kScaledLimit);
  }

  void add_build(const Problem::Build& build, Stairs& stairs) {
    std::optional<double> below;
    for (auto& [amount, column] : stairs) {
      column = add_column(below ? build.per_unit * (amount - *below) : build.at(amount));
      if (below) add_row({{column, 1}, {column - 1, -1}}, -kUnlimited, 0);
      below = amount;
    }
  }

  // Options that exclude one another share a row for each stair, which is tighter than a row each.
  Terms add_options(std::span<const Option> options, Terms& latencies) {
    Terms chosen;
    std::map<std::uint32_t, std::map<double, Terms, std::greater<>>> users;
    for (const Option& option : options) {
      const HighsInt column = chosen.emplace_back(add_column(option.own), 1).first;
      if (option.latency > 0) latencies.emplace_back(column, option.latency);
      for (const Use& use : option.uses) users[use.build][use.amount].emplace_back(column, 1);
    }
    for (const auto& [build, by_amount] : users) {
      Terms row{{0, -1}};
      for (const auto& [amount, columns] : by_amount) {
        row.front().first = stairs_[build].at(amount);
        row.append_range(columns);
        add_row(row, -kUnlimited, 0);
      }
    }
    return chosen;
  }

  void add_query(const Problem::Query& query) {
    Terms latencies;
    const Terms raw = query.raw ? add_options({&*query.raw, 1}, latencies) : Terms();
    for (const Problem::Options& options : query.demands) {
      Terms chosen = add_options(options, latencies);
      chosen.append_range(raw);
      add_row(chosen, 1, 1);
    }
    if (query.latency_limit < kUnlimited) add_limit(latencies, query.latency_limit);
  }

  // Nothing unless it is a whole plan within the limits, by our own arithmetic.
  std::optional<std::vector<Picks>> picks_of(const std::vector<double>& solution) const {
    const auto is_chosen = [](double value) { return value > 1 - 1e-6; };
    std::vector<Picks> all;
    auto value = solution.begin() + first_option_;
    for (const Problem::Query& query : problem_.queries) {
      const bool raw = query.raw && is_chosen(*value++);
      Picks& picks = all.emplace_back();
      for (const Problem::Options& options : query.demands) {
        const auto first = std::exchange(value, value + std::ssize(options));
        const auto chosen = std::find_if(first, value, is_chosen);
        if (raw) continue;
        if (chosen == value) return std::nullopt;
        picks.push_back(static_cast<std::uint32_t>(chosen - first));
      }
      if (latency_of(query, picks) > query.latency_limit) return std::nullopt;
    }
    if (Account(problem_, all).total().memory > problem_.memory_limit * (1 + 1e-12)) return std::nullopt;
    return all;
  }

  std::vector<double> solution_of(const std::vector<Picks>& all) const {
    std::vector<double> solution;
    const Account account(problem_, all);
    for (std::uint32_t build = 0; build < stairs_.size(); ++build) {
      for (const auto& [amount, column] : stairs_[build]) solution.push_back(account.amount(build) >= amount ? 1 : 0);
    }
    for (const auto [query, picks] : std::views::zip(problem_.queries, all)) {
      if (query.raw) solution.push_back(picks.empty() ? 1 : 0);
      for (std::size_t demand = 0; demand < query.demands.size(); ++demand) {
        for (std::size_t place = 0; place < query.demands[demand].size(); ++place) {
          solution.push_back(!picks.empty() && picks[demand] == place ? 1 : 0);
        }
      }
    }
    return solution;
  }

  const Problem& problem_;
  const double scale_;
  std::vector<Stairs> stairs_;
  HighsInt first_option_ = 0;
  Terms memory_;

  std::vector<double> costs_;
  std::vector<double> lower_;
  std::vector<double> upper_;
  std::vector<HighsInt> starts_;
  std::vector<HighsInt> indexes_;
  std::vector<double> values_;
};

}  // namespace

Solved solve_integer_program(const Problem& problem, std::optional<std::vector<Picks>> start, Instant deadline) {
  if (Clock::now() >= deadline) return {std::move(start)};
  const auto cost_of = [&](const std::vector<Picks>& picks) { return Account(problem, picks).total().cost; };
  const double reference_cost = cost_of(start ? *start : greedy_plan(problem));
  Solved solved = Program(problem, reference_cost).solve(start, deadline);
  if (start && (!solved.picks || cost_of(*solved.picks) > reference_cost)) {
    solved.proven = solved.proven && solved.picks;
    solved.picks = std::move(start);
  }
  // Far below the reference, the scale was too coarse to prove anything.
  if (solved.proven && solved.picks && cost_of(*solved.picks) < reference_cost / 1000) {
    return solve_integer_program(problem, std::move(solved.picks), deadline);
  }
  return solved;
}

}  // namespace precis::planner
