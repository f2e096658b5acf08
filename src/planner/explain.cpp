#include "planner/explain.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "planner/account.h"
#include "planner/wording.h"

namespace precis::planner {
namespace {

constexpr std::string_view kRawEngine = "raw engine";
// A difference in price this small is rounding.
constexpr double kSamePrice = 1e-9;

std::string describe(const Method& method, const Demand& demand) {
  if (method.forms == nullptr && demand.kind == SourceKind::Results) return "exact aggregate";
  std::vector<std::string> parts;
  if (method.forms != nullptr) {
    parts.push_back(fmt::format("{}", fmt::join(*method.forms | std::views::transform(describe_form), " and ")));
  } else if (demand.step != 0 && method.materialization != Materialization::Query) {
    parts.emplace_back("kept steps");
  } else {
    parts.emplace_back(demand.kind == SourceKind::Table ? "raw rows" : "raw samples");
  }
  if (method.scan != nullptr) parts.front() += " of " + method.scan->name();
  if (method.keys != nullptr) parts.front() += fmt::format(" by ({})", fmt::join(*method.keys, ", "));
  if (method.pane != 0) parts.push_back(describe_panes(method.pane, method.levels));
  parts.emplace_back(name_of(method.materialization));
  return fmt::format("{}", fmt::join(parts, ", "));
}

// Candidates are too many to list. Each family and materialization is shown by its best, and the winner's own by the
// best at each other scan, grouping, size, width and number of levels.
Method trait_of(const Method& method, const Method* winner) {
  const auto families = [](const Method& one) {
    return one.forms == nullptr ? std::string_view() : one.forms->front().name();
  };
  if (winner == nullptr || families(method) != families(*winner) || method.materialization != winner->materialization) {
    const bool sketched = method.forms != nullptr && method.forms->front().sketch;
    return {.materialization = method.materialization,
            .levels =
                sketched ? -2 - std::to_underlying(method.forms->front().sketch->family) : -(method.forms != nullptr)};
  }
  if (method.scan != winner->scan) return {.scan = method.scan};
  if (method.keys != winner->keys) return {.scan = method.scan, .keys = method.keys, .levels = 2};
  if (method.forms != winner->forms) return {.forms = method.forms};
  return {.pane = method.pane, .levels = method.pane != winner->pane ? 1 : method.levels};
}

// What a candidate would mean in place of the chosen one.
struct Outcome {
  Load load;
  double latency;
};

struct Limits {
  double latency;
  double memory_left;
  double memory_limit;

  std::optional<std::string> broken_by(const Outcome& outcome) const {
    if (outcome.latency > latency) {
      return fmt::format("it would take {}, and max_latency_ms allows {}", describe_time(outcome.latency),
                         describe_time(latency));
    }
    if (outcome.load.memory <= memory_left) return std::nullopt;
    return fmt::format("it would need {}, and the memory limit of {} leaves {}", describe_bytes(outcome.load.memory),
                       describe_bytes(memory_limit), describe_bytes(std::max(memory_left, 0.0)));
  }
  // Those within the limits come first, and otherwise those that come nearest.
  auto rank(const Outcome& outcome) const {
    return std::tuple(std::max(outcome.latency, latency), std::max(outcome.load.memory, memory_left),
                      outcome.load.cost);
  }
};

std::string price_reason(double cost, double chosen_cost) {
  if (std::abs(cost - chosen_cost) <= kSamePrice * chosen_cost) return "it costs the same";
  if (cost < chosen_cost) return "it would save too little to be worth a switch";
  const double ratio = cost / chosen_cost;
  if (!(ratio < 1e6)) return fmt::format("it costs {:.2g} a second more", cost - chosen_cost);
  const std::string share = ratio < 1.995 ? fmt::format("{:.2g}% more", 100 * (ratio - 1))
                                          : fmt::format("{:.{}f} times as much", ratio, ratio < 10 ? 1 : 0);
  return fmt::format("it costs {}: {:.2g} a second more", share, cost - chosen_cost);
}

// The best of each trait among the options of one demand.
template <class Reason>
void reject_options(const Demand& demand, std::span<const Candidate> candidates, const Method* winner,
                    std::span<const Outcome> outcomes, const Limits& limits, Reason reason,
                    std::vector<Rejection>& rejected) {
  std::vector<std::pair<Method, std::size_t>> best;
  for (std::size_t place = 0; place < candidates.size(); ++place) {
    if (winner == &candidates[place].method) continue;
    const Method trait = trait_of(candidates[place].method, winner);
    const auto known = std::ranges::find(best, trait, &std::pair<Method, std::size_t>::first);
    if (known == best.end()) {
      best.emplace_back(trait, place);
    } else if (limits.rank(outcomes[place]) < limits.rank(outcomes[known->second])) {
      known->second = place;
    }
  }
  std::ranges::stable_sort(best, {}, [&](const auto& entry) { return limits.rank(outcomes[entry.second]); });
  for (const auto& [trait, place] : best) {
    const std::optional<std::string> broken = limits.broken_by(outcomes[place]);
    Rejection rejection{describe(candidates[place].method, demand), broken ? *broken : reason(outcomes[place])};
    if (!std::ranges::contains(rejected, rejection.candidate, &Rejection::candidate))
      rejected.push_back(std::move(rejection));
  }
}

class Explainer {
 public:
  Explainer(const Problem& problem, const std::vector<Picks>& picks)
      : problem_(problem), picks_(picks), account_(problem, picks), total_(account_.total()) {}

  std::vector<Rejection> rejections(std::size_t index, const Query& query, const QueryCandidates& ways) {
    const Problem::Query& choices = problem_.queries[index];
    const Picks& picks = picks_[index];
    std::vector<Rejection> rejected = ways.ruled_out;
    const Load chosen = account_.remove(choices, picks);
    const Limits limits{choices.latency_limit, problem_.memory_limit - total_.memory + chosen.memory,
                        problem_.memory_limit};
    const auto reason = [&](const Outcome& outcome) {
      note_other_plan(outcome.load.cost - chosen.cost);
      return price_reason(outcome.load.cost, chosen.cost);
    };
    if (!picks.empty() && choices.raw) {
      const Outcome raw{account_.extra(*choices.raw), choices.raw->latency};
      const std::optional<std::string> broken = limits.broken_by(raw);
      rejected.emplace_back(std::string(kRawEngine), broken ? *broken : reason(raw));
    }
    // The other demands stay as they are, or for a query that is not served, as they would best be.
    Problem::Query unbounded = picks.empty() ? choices : Problem::Query();
    unbounded.latency_limit = kUnlimited;
    const Picks base = picks.empty() ? account_.cheapest_served(unbounded, kUnlimited).value_or(Picks()) : picks;
    for (std::size_t place = 0; place < base.size(); ++place) {
      const Problem::Option& current = choices.demands[place][base[place]];
      const Load all = account_.add(choices, base);
      const Load others = all + (account_.remove(current) * -1);
      const double other_latency = latency_of(choices, base) - current.latency;
      std::vector<Outcome> outcomes;
      for (const Problem::Option& option : choices.demands[place]) {
        outcomes.push_back({others + account_.extra(option), other_latency + option.latency});
      }
      const Method* winner = picks.empty() ? nullptr : &ways.demands[place][picks[place]].method;
      reject_options(query.demands[place], ways.demands[place], winner, outcomes, limits, reason, rejected);
      account_.add(current);
      account_.remove(choices, base);
    }
    account_.add(choices, picks);
    return rejected;
  }

  // Moves all the readers of one summary to each method that they all have.
  void try_moving_together(const Summary& summary, const Candidates& candidates) {
    struct Reader {
      std::size_t query;
      std::size_t place;
    };
    std::vector<Reader> readers;
    for (const std::size_t query : summary.readers) {
      if (problem_.queries[query].latency_limit < kUnlimited) return;
      for (std::size_t place = 0; place < picks_[query].size(); ++place) {
        const Method& method = candidates.queries[query].demands[place][picks_[query][place]].method;
        if (method.scan != nullptr && *method.scan == summary.scan && method.pane == summary.pane)
          readers.push_back({query, place});
      }
    }
    if (readers.size() < 2) return;
    const auto options = [&](Reader reader) -> const Problem::Options& {
      return problem_.queries[reader.query].demands[reader.place];
    };
    const auto chosen = [&](Reader reader) -> const Problem::Option& {
      return options(reader)[picks_[reader.query][reader.place]];
    };
    Load freed;
    for (const Reader reader : readers) freed = freed + account_.remove(chosen(reader));
    for (const Candidate& goal : candidates.queries[readers.front().query].demands[readers.front().place]) {
      std::vector<const Problem::Option*> added;
      Load load;
      for (const Reader reader : readers) {
        const std::vector<Candidate>& ways = candidates.queries[reader.query].demands[reader.place];
        const auto same = std::ranges::find(ways, goal.method, &Candidate::method);
        if (same == ways.end()) break;
        load =
            load + account_.add(*added.emplace_back(&options(reader)[static_cast<std::size_t>(same - ways.begin())]));
      }
      const bool fits = total_.memory - freed.memory + load.memory <= problem_.memory_limit;
      if (added.size() == readers.size() && fits) note_other_plan(load.cost - freed.cost);
      for (const Problem::Option* option : added) account_.remove(*option);
    }
    for (const Reader reader : readers) account_.add(chosen(reader));
  }

  std::optional<double> runner_up() const {
    return least_rise_ < kUnlimited ? std::optional(total_.cost + least_rise_) : std::nullopt;
  }

 private:
  void note_other_plan(double rise) {
    if (rise > kSamePrice * total_.cost) least_rise_ = std::min(least_rise_, rise);
  }

  const Problem& problem_;
  const std::vector<Picks>& picks_;
  Account account_;
  const Load total_;
  double least_rise_ = kUnlimited;
};

// Each candidate by itself. Says whether the query can be met at all.
bool reject_alone(const Query& query, const QueryCandidates& ways, const Problem& problem,
                  const Problem::Query& choices, std::vector<Rejection>& rejected) {
  Account nothing(problem);
  const Limits limits{choices.latency_limit, problem.memory_limit, problem.memory_limit};
  const auto reason = [](const Outcome& outcome) {
    return fmt::format("it needs {}, which does not fit beside the rest", describe_bytes(outcome.load.memory));
  };
  rejected = ways.ruled_out;
  if (choices.raw) {
    const std::optional<std::string> broken = limits.broken_by({nothing.extra(*choices.raw), choices.raw->latency});
    if (!broken) return true;
    rejected.emplace_back(std::string(kRawEngine), *broken);
  }
  double least = 0;
  for (const Problem::Options& options : choices.demands) least += options.empty() ? 0 : least_latency(options);
  for (const auto [demand, candidates, options] : std::views::zip(query.demands, ways.demands, choices.demands)) {
    std::vector<Outcome> outcomes;
    const double other_latency = least - least_latency(options);
    for (const Problem::Option& option : options)
      outcomes.push_back({nothing.extra(option), other_latency + option.latency});
    reject_options(demand, candidates, nullptr, outcomes, limits, reason, rejected);
  }
  return false;
}

}  // namespace

void explain(std::span<const Query> queries, const Candidates& candidates, const Problem& problem,
             const std::vector<Picks>& picks, Plan& plan) {
  Explainer explainer(problem, picks);
  for (std::size_t index = 0; index < queries.size(); ++index) {
    plan.queries[index].rejected = explainer.rejections(index, queries[index], candidates.queries[index]);
  }
  if (plan.search.runner_up_cost) return;
  for (const Summary& summary : plan.summaries) explainer.try_moving_together(summary, candidates);
  plan.search.runner_up_cost = explainer.runner_up();
}

std::string explain_failure(std::span<const Query> queries, const Candidates& candidates, const Problem& problem) {
  // Those that cannot be met even alone are the cause, if there are any. Otherwise it is all that need memory.
  std::string hopeless;
  std::string crowded;
  for (const auto [query, ways, choices] : std::views::zip(queries, candidates.queries, problem.queries)) {
    std::vector<Rejection> rejected;
    if (reject_alone(query, ways, problem, choices, rejected)) continue;
    std::string& list = Account(problem).cheapest_served(choices, problem.memory_limit) ? crowded : hopeless;
    list += fmt::format("\nquery '{}':", query.name);
    for (const auto& [candidate, reason] : rejected) list += fmt::format("\n  {}: {}", candidate, reason);
  }
  if (!hopeless.empty()) return "no plan meets the workload" + hopeless;
  return fmt::format("no plan was found that meets the workload within the memory limit of {}{}",
                     describe_bytes(problem.memory_limit), crowded);
}

}  // namespace precis::planner
