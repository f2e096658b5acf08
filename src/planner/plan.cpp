#include "planner/plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <ranges>

#include "planner/account.h"
#include "planner/exhaustive.h"
#include "planner/explain.h"
#include "planner/search.h"

namespace precis::planner {
namespace {

using Kind = Build::Kind;

Problem priced(std::span<const Query> queries, const Candidates& candidates, const Deployment& deployment) {
  const auto load = [&](const Usage& usage) { return Load{deployment.prices.of(usage), usage.memory}; };
  Problem problem{.memory_limit = deployment.memory_limit};
  for (const Build& build : candidates.memo.builds())
    problem.builds.push_back({load(build.fixed), load(build.per_unit)});
  const auto option = [&](const Candidate& candidate, std::size_t number) {
    return Problem::Option{load(candidate.own), candidate.latency, candidate.uses, static_cast<std::uint32_t>(number)};
  };
  for (const auto [query, ways] : std::views::zip(queries, candidates.queries)) {
    Problem::Query& choices = problem.queries.emplace_back();
    choices.latency_limit = query.max_latency_ms.value_or(kUnlimited) * 1e6;
    if (ways.allows_raw) choices.raw = option(ways.raw, 0);
    for (const std::vector<Candidate>& of_demand : ways.demands) {
      Problem::Options& options = choices.demands.emplace_back();
      options.reserve(of_demand.size());
      for (const Candidate& candidate : of_demand) options.push_back(option(candidate, options.size()));
    }
  }
  return problem;
}

void loosen_latency_limits(Problem& problem) {
  for (Problem::Query& query : problem.queries) {
    double least = query.demands.empty() ? kUnlimited : 0;
    for (const Problem::Options& options : query.demands) least += least_latency(options);
    if (query.raw) least = std::min(least, query.raw->latency);
    // Some room, so that a trifling gain in latency is not bought at any price.
    if (least > query.latency_limit) query.latency_limit = least * 1.25;
  }
}

// The same stored state, though its readers may have grown or shrunk.
bool is_same(const Method& method, const Choice& running) {
  if (method.materialization != running.materialization || method.pane != running.pane) return false;
  Choice choice = method.choice();
  if (!std::ranges::equal(choice.forms, running.forms, {}, &Form::shared, &Form::shared)) return false;
  choice.forms = running.forms;
  return choice == running;
}

Problem favouring_running(Problem problem, const Candidates& candidates, const PlanOptions& options) {
  std::set<std::uint32_t> builds;
  const auto favour = [&](Problem::Option& option) {
    option.own.cost *= options.running_share;
    builds.insert_range(option.uses | std::views::transform(&Use::build));
  };
  for (auto [query, ways, running] : std::views::zip(problem.queries, candidates.queries, options.running)) {
    if (running == nullptr) continue;
    if (!running->served && query.raw) favour(*query.raw);
    if (!running->served) continue;
    for (auto [choices, methods, current] : std::views::zip(query.demands, ways.demands, running->demands)) {
      for (auto [option, candidate] : std::views::zip(choices, methods)) {
        if (is_same(candidate.method, current.choice)) favour(option);
      }
    }
  }
  for (const std::uint32_t build : builds) {
    problem.builds[build].fixed.cost *= options.running_share;
    problem.builds[build].per_unit.cost *= options.running_share;
  }
  return problem;
}

std::optional<summary::Guarantee> guarantee_of(const Query& query, const QueryPlan& chosen) {
  std::optional<summary::Guarantee> given;
  for (const auto [demand, way] : std::views::zip(query.demands, chosen.demands)) {
    for (const auto [measure, form] : std::views::zip(demand.measures, way.choice.forms)) {
      if (!form.sketch) continue;
      const bool certain = is_certain(form.sketch->family) && (!given || given->failure_probability == 0);
      given = {query.accuracy.error_bound(), certain ? 0 : query.accuracy.allowed_failure(),
               query.accuracy.metric().value_or(metric_of(form.sketch->family, measure))};
    }
  }
  return given;
}

// Turns the picks into what is to be kept, and by whom it is read.
class Assembly {
 public:
  Assembly(std::span<const Query> queries, const Candidates& candidates, const Problem& problem,
           const Solution& solution, const Facts& facts, const Prices& prices)
      : queries_(queries),
        candidates_(candidates),
        builds_(candidates.memo.builds()),
        facts_(facts),
        account_(problem, solution.picks),
        plan_{.prices = prices, .search = solution.search, .unmeasured = {std::from_range, candidates.unmeasured}} {
    for (std::size_t index = 0; index < queries.size(); ++index) {
      add_query(index, problem.queries[index], solution.picks[index]);
    }
    add_builds();
    share_results();
    plan_.cost_per_second = prices.of(plan_.usage);
    plan_.raw_cost_per_second = prices.of(raw_usage());
  }

  Plan take() && { return std::move(plan_); }

 private:
  void add_query(std::size_t index, const Problem::Query& choices, const Picks& picks) {
    const QueryCandidates& ways = candidates_.queries[index];
    QueryPlan& chosen =
        plan_.queries.emplace_back(QueryPlan{.served = !picks.empty(), .latency = latency_of(choices, picks)});
    chosen.raw_latency = ways.raw.latency;
    if (!chosen.served) plan_.usage = plan_.usage + ways.raw.own;
    for (std::size_t place = 0; const std::uint32_t pick : chosen.served ? picks : way_if_forced(choices)) {
      const Candidate& candidate = ways.demands[place][pick];
      chosen.demands.push_back({.choice = candidate.method.choice(), .places = queries_[index].demands[place].places});
      if (chosen.served) add_reader(index, place, candidate);
      ++place;
    }
    chosen.guarantee = guarantee_of(queries_[index], chosen);
  }

  Picks way_if_forced(Problem::Query choices) {
    choices.latency_limit = kUnlimited;
    return account_.cheapest_served(choices, kUnlimited).value_or(Picks());
  }

  void add_reader(std::size_t query, std::size_t place, const Candidate& candidate) {
    const Demand& demand = queries_[query].demands[place];
    const Method& method = candidate.method;
    plan_.usage = plan_.usage + candidate.own;
    bool has_summary = false;
    for (const Use& use : candidate.uses) {
      const Build& build = builds_[use.build];
      if (build.kind == Kind::Evaluation) result_readers_[use.build].emplace_back(query, place);
      if (build.kind != Kind::Summary && build.kind != Kind::Steps) continue;
      has_summary = true;
      const auto [entry, is_new] = summary_of_.try_emplace(use.build, plan_.summaries.size());
      if (is_new) {
        const bool is_paned = build.kind == Kind::Summary;
        plan_.summaries.push_back({demand.kind, *build.scan, is_paned ? std::optional(*build.form) : std::nullopt,
                                   build.text != nullptr ? *build.text : "",
                                   build.keys != nullptr ? std::optional(*build.keys) : std::nullopt, build.period,
                                   build.levels, 0, method.materialization});
      }
      link(query, entry->second, build.kind == Kind::Steps ? demand.range : demand.window + demand.offset, method);
    }
    if (has_summary || method.forms == nullptr) return;
    const Scan scan =
        demand.inputs.empty() ? Scan{demand.source, demand.filter} : scan_of(query, demand.inputs.front());
    for (const auto [measure, form] : std::views::zip(demand.measures, *method.forms)) {
      plan_.summaries.push_back(
          {.kind = demand.kind, .scan = scan, .form = form.shared(), .of = measure.value, .keys = demand.grouping});
      link(query, plan_.summaries.size() - 1, demand.window, method);
    }
  }

  Scan scan_of(std::size_t query, std::size_t place) const {
    const Demand& demand = queries_[query].demands[place];
    return {demand.source, demand.filter};
  }

  void link(std::size_t query, std::size_t number, Millis reach, const Method& method) {
    Summary& summary = plan_.summaries[number];
    summary.reach = std::max(summary.reach, reach);
    if (method.materialization == Materialization::Ingestion) summary.materialization = Materialization::Ingestion;
    if (!summary.readers.empty() && summary.readers.back() == query) return;
    summary.readers.push_back(query);
    plan_.queries[query].summaries.push_back(number);
  }

  void add_builds() {
    std::map<const Scan*, std::size_t> place_of;
    for (std::uint32_t number = 0; number < builds_.size(); ++number) {
      const std::optional<double> amount = account_.amount(number);
      if (!amount) continue;
      const Build& build = builds_[number];
      const Usage usage = build.at(*amount);
      plan_.usage = plan_.usage + usage;
      if (const auto summary = summary_of_.find(number); summary != summary_of_.end()) {
        plan_.summaries[summary->second].usage = usage;
      } else if (build.kind >= Kind::Following && build.kind <= Kind::Samples) {
        const auto [entry, is_new] = place_of.try_emplace(build.scan, plan_.scans.size());
        if (is_new) plan_.scans.push_back({*build.scan, facts_.volume(*build.scan)});
        plan_.scans[entry->second].usage = plan_.scans[entry->second].usage + usage;
      }
    }
  }

  void share_results() {
    for (const auto& readers : result_readers_ | std::views::values) {
      double places = 0;
      for (const auto& [query, place] : readers) places = std::max(places, queries_[query].demands[place].places);
      for (const auto& [query, place] : readers) {
        plan_.queries[query].demands[place].shares_result = readers.size() > 1;
        plan_.queries[query].demands[place].places = places;
      }
    }
  }

  // With no summary at all.
  Usage raw_usage() const {
    Usage usage;
    std::map<std::uint32_t, double> kept;
    for (const QueryCandidates& ways : candidates_.queries) {
      usage = usage + ways.raw.own;
      for (const auto [build, amount] : ways.raw.uses) kept[build] = std::max(kept[build], amount);
    }
    for (const auto& [build, amount] : kept) usage = usage + builds_[build].at(amount);
    return usage;
  }

  std::span<const Query> queries_;
  const Candidates& candidates_;
  const std::vector<Build>& builds_;
  const Facts& facts_;
  Account account_;
  Plan plan_;
  std::map<std::uint32_t, std::size_t> summary_of_;
  std::map<std::uint32_t, std::vector<std::pair<std::size_t, std::size_t>>> result_readers_;
};

std::optional<Solution> solve(Problem& problem, const PlanOptions& options) {
  if (options.exhaustive) return search_exhaustively(problem);
  std::optional<Solution> solution = search(problem, Clock::now() + options.time_limit);
  if (solution || !options.best_effort) return solution;
  problem.memory_limit = kUnlimited;
  return search(problem, Clock::now() + options.time_limit);
}

// The cheapest plan with the running one favoured, and its true distance from the best.
Solution steadied(const Solution& best, const Problem& problem, const Candidates& candidates,
                  const PlanOptions& options) {
  const std::optional<Solution> favoured =
      search(favouring_running(problem, candidates, options), Clock::now() + options.time_limit);
  if (!favoured) return best;
  const double least = Account(problem, best.picks).total().cost;
  const double more = Account(problem, favoured->picks).total().cost - least;
  Solution steady{favoured->picks, best.search};
  if (more > 1e-9 * least) {
    steady.search.optimal = false;
    steady.search.gap += more;
  }
  return steady;
}

}  // namespace

bool QueryPlan::uses(Materialization when) const {
  return std::ranges::any_of(demands, [&](const DemandPlan& demand) { return demand.choice.materialization == when; });
}

Result<Plan> plan(std::span<const Query> queries, const Facts& facts, const Deployment& deployment,
                  const PlanOptions& options) {
  return attempt([&] {
    const Candidates candidates(queries, facts, deployment);
    Problem problem = priced(queries, candidates, deployment);
    if (options.best_effort) loosen_latency_limits(problem);
    std::optional<Solution> solution = solve(problem, options);
    if (!solution) fail(ErrorCode::Unsupported, explain_failure(queries, candidates, problem));
    if (std::ranges::any_of(options.running, std::identity()))
      solution = steadied(*solution, problem, candidates, options);
    solution->search.all_candidates = !candidates.thinned;
    Plan found = Assembly(queries, candidates, problem, *solution, facts, deployment.prices).take();
    if (options.explain) explain(queries, candidates, problem, solution->picks, found);
    return found;
  });
}

Result<void> check_pin(const Query& query, const Facts& facts) {
  const Pin& pin = query.pin;
  if (!pin.names_summary()) return {};
  Sizer sizer(facts);
  bool sketched = false;
  std::string possible;
  for (const Demand& demand : query.demands) {
    for (const Measure& measure : demand.measures) {
      const bool meets = pin.sketch && std::ranges::contains(summary::bind(measure.intent).sketches, *pin.sketch) &&
                         sizer.size(*pin.sketch, demand, measure, rows_of(query, demand, facts));
      if (pin_fits(pin, demand, measure) && (meets || !pin.sketch)) return {};
      sketched = sketched || meets;
      if (const auto family = exact_family(demand, measure); family && !demand.is_instant) {
        possible += fmt::format("; {} can have {} panes of up to {}", demand.source, summary::name_of(*family),
                                format_duration(demand.window));
      }
    }
  }
  return std::unexpected(
      Error{ErrorCode::InvalidArgument,
            pin.sketch && !sketched
                ? fmt::format("no aggregate of the query can meet its accuracy target with a {}", name_of(*pin.sketch))
                : "the pin fits no window of the query" + possible});
}

}  // namespace precis::planner
