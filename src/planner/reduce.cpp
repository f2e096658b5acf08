#include "planner/reduce.h"

#include <boost/pending/disjoint_sets.hpp>
#include <boost/unordered/unordered_flat_map.hpp>

#include <algorithm>
#include <map>
#include <ranges>

#include "planner/account.h"

namespace precis::planner {
namespace {

using Option = Problem::Option;
using Options = Problem::Options;

constexpr std::size_t kNobody = std::numeric_limits<std::size_t>::max();
constexpr std::size_t kSeveral = kNobody - 1;

// Calls `visit` with each set of options of which at most one is chosen.
template <class Query, class Visit>
void for_each_set(Query& query, Visit visit) {
  for (auto& options : query.demands) visit(std::span(options));
  if (query.raw) visit(std::span(&*query.raw, 1));
}

template <class Query, class Visit>
void for_each_option(Query& query, Visit visit) {
  for_each_set(query, [&](auto options) { std::ranges::for_each(options, visit); });
}

// What `option` costs on top of the builds of `paid`.
Load extra(const Problem& problem, const Option& option, const Option& paid = {}) {
  Load load = option.own;
  auto held = paid.uses.begin();
  for (const Use& use : option.uses) {
    while (held != paid.uses.end() && held->build < use.build) ++held;
    const Problem::Build& build = problem.builds[use.build];
    const bool shared = held != paid.uses.end() && held->build == use.build;
    load = load + (shared ? build.per_unit * std::max(use.amount - held->amount, 0.0) : build.at(use.amount));
  }
  return load;
}

double cheapest_alone(const Problem& problem, const Options& options) {
  double least = kUnlimited;
  for (const Option& option : options) least = std::min(least, extra(problem, option).cost);
  return least;
}

void leave_raw(Problem::Query& query) {
  query.raw->number = kRawNumber;
  query = {.demands = {{*std::move(query.raw)}}};
}

// A build that one set of options alone can use is paid exactly when one of them uses it, so it is part of their own
// load. A build that is free need not be named.
void fold_private_builds(Problem& problem) {
  std::vector<std::size_t> user(problem.builds.size(), kNobody);
  std::size_t set = 0;
  for (const Problem::Query& query : problem.queries) {
    for_each_set(query, [&](std::span<const Option> options) {
      for (const Use& use : options | std::views::transform(&Option::uses) | std::views::join) {
        user[use.build] = user[use.build] == kNobody || user[use.build] == set ? set : kSeveral;
      }
      ++set;
    });
  }
  for (Problem::Query& query : problem.queries) {
    for_each_option(query, [&](Option& option) {
      std::erase_if(option.uses, [&](const Use& use) {
        const Load load = problem.builds[use.build].at(use.amount);
        if (user[use.build] == kSeveral && load != Load{}) return false;
        option.own = option.own + load;
        return true;
      });
    });
  }
}

// An option goes if another, paying in full for the builds that it needs beyond the first one's, is no worse than the
// first one's own load. Any plan can then swap the two: no other query loses a build, and no limit gets tighter.
bool drop_dominated(const Problem& problem, const Problem::Query& query, Options& options) {
  const bool memory_counts = problem.memory_limit < kUnlimited;
  const bool latency_counts = query.latency_limit < kUnlimited;
  const auto dominates = [&](const Option& better, const Option& worse) {
    if (latency_counts && better.latency > worse.latency) return false;
    const Load load = extra(problem, better, worse);
    return load.cost <= worse.own.cost && (!memory_counts || load.memory <= worse.own.memory);
  };
  std::ranges::stable_sort(options, {}, &Option::own);
  Options kept;
  for (Option& option : options) {
    if (std::ranges::any_of(kept, [&](const Option& better) { return dominates(better, option); })) continue;
    while (!kept.empty() && kept.back().own.cost == option.own.cost && dominates(option, kept.back())) kept.pop_back();
    kept.push_back(std::move(option));
  }
  options.swap(kept);
  return options.size() != kept.size();
}

// The same argument between `raw` and a whole set of choices: each side wins if its full price is within the least that
// the other side pays on its own.
bool settle_raw(const Problem& problem, Problem::Query& query) {
  if (!query.raw) return false;
  double least_own = 0;
  double alone = 0;
  for (const Options& options : query.demands) {
    least_own += std::ranges::min(options | std::views::transform(&Option::own)).cost;
    alone += cheapest_alone(problem, options);
  }
  const Load raw = extra(problem, *query.raw);
  const bool memory_counts = problem.memory_limit < kUnlimited;
  if (raw.cost <= least_own && (!memory_counts || raw.memory == 0)) {
    leave_raw(query);
  } else if (alone <= query.raw->own.cost && !memory_counts && query.latency_limit == kUnlimited) {
    query.raw.reset();
  }
  return !query.raw;
}

// A build goes if it costs more than all its possible users could gain by it. In a plan that has it, each of them can
// take its cheapest option alone instead, which saves more than it costs. That could break a limit, so users under a
// latency limit count as gaining without bound, and it is not tried under a memory limit.
bool close_unprofitable_builds(Problem& problem) {
  if (problem.memory_limit < kUnlimited) return false;
  std::vector<double> gains(problem.builds.size());
  std::vector<double> least_amounts(problem.builds.size(), kUnlimited);
  boost::unordered_flat_map<std::uint32_t, double> own_gains;
  for (const Problem::Query& query : problem.queries) {
    if (query.raw) {
      for (const Use& use : query.raw->uses) gains[use.build] = kUnlimited;
    }
    for (const Options& options : query.demands) {
      const double alone = query.latency_limit < kUnlimited ? kUnlimited : cheapest_alone(problem, options);
      own_gains.clear();
      for (const Option& option : options) {
        for (const Use& use : option.uses) {
          own_gains[use.build] = std::max(own_gains[use.build], alone - option.own.cost);
          least_amounts[use.build] = std::min(least_amounts[use.build], use.amount);
        }
      }
      for (const auto& [build, gain] : own_gains) gains[build] += gain;
    }
  }
  std::size_t dropped = 0;
  for (Problem::Query& query : problem.queries) {
    for (Options& options : query.demands) {
      // The margin is for rounding, which must never take a demand's cheapest option.
      const double margin = 1e-9 * cheapest_alone(problem, options);
      dropped += std::erase_if(options, [&](const Option& option) {
        return std::ranges::any_of(option.uses, [&](const Use& use) {
          return problem.builds[use.build].at(least_amounts[use.build]).cost > gains[use.build] + margin;
        });
      });
    }
  }
  return dropped != 0;
}

// What all options of a demand use, every plan pays. Taking it out lowers every plan's price alike.
bool take_out_certain_builds(Problem& problem) {
  std::vector<std::optional<double>> certain(problem.builds.size());
  for (const Problem::Query& query : problem.queries) {
    if (query.raw) continue;
    for (const Options& options : query.demands) {
      for (const Use& use : options.front().uses) {
        std::optional<double> least = use.amount;
        for (const Option& option : options) {
          const auto found = std::ranges::find(option.uses, use.build, &Use::build);
          least = std::min(least, found == option.uses.end() ? std::nullopt : std::optional(found->amount));
          if (!least) break;
        }
        certain[use.build] = std::max(certain[use.build], least);
      }
    }
  }
  bool changed = false;
  for (auto [build, amount] : std::views::zip(problem.builds, certain)) {
    if (!amount || build.at(*amount) == Load{}) continue;
    problem.memory_limit -= build.at(*amount).memory;
    build.fixed = {};
    changed = true;
  }
  for (Problem::Query& query : problem.queries) {
    for_each_option(query, [&](Option& option) {
      for (Use& use : option.uses) use.amount = std::max(use.amount - certain[use.build].value_or(0), 0.0);
    });
  }
  return changed;
}

// With one demand, `raw` is one more of its options. A limit that no choice can break is none.
void simplify(Problem::Query& query) {
  double most_latency = 0;
  for (const Options& options : query.demands) {
    most_latency += std::ranges::max(options | std::views::transform(&Option::latency));
  }
  if (query.demands.size() == 1 && query.raw) {
    query.raw->number = kRawNumber;
    query.demands.front().push_back(*std::exchange(query.raw, std::nullopt));
  }
  if (most_latency > query.latency_limit) return;
  query.latency_limit = kUnlimited;
  for_each_option(query, [](Option& option) { option.latency = 0; });
}

}  // namespace

QueryGroups components(const Problem& problem) {
  boost::disjoint_sets_with_storage<> sets(problem.queries.size());
  std::vector<std::size_t> user(problem.builds.size(), kNobody);
  for (std::size_t index = 0; index < problem.queries.size(); ++index) {
    for_each_option(problem.queries[index], [&](const Option& option) {
      for (const Use& use : option.uses) {
        const std::size_t earlier = std::exchange(user[use.build], index);
        if (earlier != kNobody && earlier != index) sets.union_set(earlier, index);
      }
    });
  }
  QueryGroups groups;
  std::vector<std::size_t> group_of(problem.queries.size(), kNobody);
  for (std::size_t index = 0; index < problem.queries.size(); ++index) {
    std::size_t& group = group_of[sets.find_set(index)];
    if (group == kNobody) {
      group = groups.size();
      groups.emplace_back();
    }
    groups[group].push_back(index);
  }
  return groups;
}

Problem part_of(const Problem& problem, std::span<const std::size_t> queries) {
  Problem part;
  boost::unordered_flat_map<std::uint32_t, std::uint32_t> renumbered;
  for (const std::size_t index : queries) {
    for_each_option(part.queries.emplace_back(problem.queries[index]), [&](Option& option) {
      for (Use& use : option.uses) {
        const auto [entry, is_new] = renumbered.try_emplace(use.build, part.builds.size());
        if (is_new) part.builds.push_back(problem.builds[use.build]);
        use.build = entry->second;
      }
      std::ranges::sort(option.uses);
    });
  }
  return part;
}

bool drop_infeasible(Problem& problem) {
  const auto too_large = [&](const Option& option) { return extra(problem, option).memory > problem.memory_limit; };
  for (Problem::Query& query : problem.queries) {
    if (query.raw && (query.raw->latency > query.latency_limit || too_large(*query.raw))) query.raw.reset();
    double least = 0;
    for (Options& options : query.demands) {
      std::erase_if(options, too_large);
      least += least_latency(options);
    }
    if (query.demands.empty() || least == kUnlimited || least > query.latency_limit) {
      if (!query.raw) return false;
      leave_raw(query);
      continue;
    }
    for (Options& options : query.demands) {
      const double fastest = least_latency(options);
      std::erase_if(options,
                    [&](const Option& option) { return option.latency - fastest > query.latency_limit - least; });
    }
    simplify(query);
  }
  return true;
}

QueryGroups merge_interchangeable(Problem& problem) {
  fold_private_builds(problem);
  const auto by_content = [&](std::size_t left, std::size_t right) {
    return problem.queries[left] < problem.queries[right];
  };
  std::map<std::size_t, std::size_t, decltype(by_content)> class_of(by_content);
  QueryGroups classes;
  for (std::size_t index = 0; index < problem.queries.size(); ++index) {
    bool may_merge = true;
    for_each_option(problem.queries[index], [&](const Option& option) {
      may_merge = may_merge && (problem.memory_limit == kUnlimited || option.own.memory == 0);
    });
    const std::size_t place = may_merge ? class_of.try_emplace(index, classes.size()).first->second : classes.size();
    if (place == classes.size()) classes.emplace_back();
    classes[place].push_back(index);
  }
  std::vector<Problem::Query> merged;
  for (const std::vector<std::size_t>& members : classes) {
    for_each_option(merged.emplace_back(std::move(problem.queries[members.front()])),
                    [&](Option& option) { option.own = option.own * static_cast<double>(members.size()); });
  }
  problem.queries = std::move(merged);
  return classes;
}

void reduce(Problem& problem) {
  for (bool changed = true; std::exchange(changed, false);) {
    fold_private_builds(problem);
    for (Problem::Query& query : problem.queries) {
      for (Options& options : query.demands) changed = drop_dominated(problem, query, options) || changed;
      changed = settle_raw(problem, query) || changed;
    }
    changed = close_unprofitable_builds(problem) || changed;
    changed = take_out_certain_builds(problem) || changed;
  }
}

}  // namespace precis::planner
