#include "metrics/planning.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <ranges>

#include "metrics/delegated_query.h"
#include "metrics/survey.h"
#include "planner/report.h"
#include "promql/metricsql_lower.h"

namespace precis::metrics {
namespace {

using State = TrackedQuery::State;

// Until its period is known, a query is taken for a panel that someone is looking at.
constexpr Millis kAssumedEvery = kMinute;
constexpr auto kSearchLimit = std::chrono::seconds(2);
// The data and the periods drift, so a plan that is in use is made again this often.
constexpr auto kPlanLife = std::chrono::minutes(1);
constexpr auto kRulePlanLife = std::chrono::minutes(15);  // A rule's period does not drift.
constexpr auto kRangeLife = std::chrono::minutes(15);
// Planning takes at most a twentieth of a core.
constexpr auto kShortestPause = std::chrono::seconds(2);
constexpr int kPauseFactor = 20;

bool is_near(double left, double right) { return left <= 2 * right && right <= 2 * left; }

// Queries that are asked together show slightly different periods, and should count as one schedule.
std::optional<Millis> planned_every(TrackedQuery& query) {
  const std::optional<Millis> every = query.every();
  if (query.declared != nullptr && (query.declared->every || !every)) return query.declared->every;
  const Millis seen = every.value_or(kAssumedEvery);
  const Millis unit = seen < 3 * kSecond ? 250 : (seen < 2 * kMinute ? kSecond : 10 * kSecond);
  return std::max<Millis>((seen + (unit / 2)) / unit, 1) * unit;
}

bool is_recurring(TrackedQuery& query) { return query.declared != nullptr || query.every(); }

std::pair<planner::Query, std::vector<promql::DemandNodes>> lowered(TrackedQuery& query, Millis range, Millis step,
                                                                    const summary::AccuracyTarget& accuracy) {
  const CompiledQuery& compiled = *query.compiled;
  planner::Query demands =
      query.declared != nullptr ? query.declared->to_query() : planner::Query{.name = compiled.text};
  promql::Lowered parts = promql::lower(compiled.expr, range, step, accuracy, compiled.profile->dialect);
  demands.text = compiled.text;
  demands.demands = std::move(parts.demands);
  demands.every = planned_every(query);
  demands.accuracy = accuracy;
  return {std::move(demands), std::move(parts.nodes)};
}

// Whether the plan widens a scan to one that cannot be read. `failed` says that this very plan has just failed, perhaps
// for the number or the kind of the series that it did not need.
bool widens_in_vain(Tenant& tenant, const planner::Query& query, const planner::QueryPlan& plan, bool failed) {
  bool in_vain = false;
  for (const auto [demand, way] : std::views::zip(query.demands, plan.demands)) {
    if (way.choice.filter.size() >= demand.filter.size()) continue;
    const planner::Scan wider{demand.source, way.choice.filter};
    const std::scoped_lock lock(tenant.planning.mutex);
    if (failed) tenant.planning.unreadable.insert(wider);
    in_vain = in_vain || tenant.planning.unreadable.contains(wider);
  }
  return in_vain;
}

bool serves_alike(const planner::QueryPlan& left, const planner::QueryPlan& right) {
  return left.served == right.served && std::ranges::equal(left.demands, right.demands, {},
                                                           &planner::DemandPlan::choice, &planner::DemandPlan::choice);
}

}  // namespace

// One planning of an identity's queries together.
class Planning::Round {
 public:
  enum class Scope : std::uint8_t { Recurring, Everything };

  Round(Planning& planning, Tenant& tenant, Scope scope)
      : turn_(planning.planning_),
        planning_(planning),
        tenant_(tenant),
        survey_(tenant, planning.declarations_.workload().facts),
        before_(tenant.planning.joint.load()) {
    if (!before_) before_ = planning.declared_plan_;
    std::vector<std::shared_ptr<TrackedQuery>> tracked = tenant.queries();
    std::ranges::sort(tracked, {}, [](const auto& query) { return std::string_view(query->compiled->text); });
    std::multimap<const planner::WorkloadQuery*, std::shared_ptr<TrackedQuery>> instances;
    for (const auto& query : tracked) instances.emplace(query->declared, query);

    // The workload speaks for an identity once it has asked any of its queries.
    const bool follows_workload = instances.empty() || instances.rbegin()->first != nullptr;
    for (const auto& [declared, demands] : planning.declarations_.queries()) {
      const std::size_t count = queries_.size();
      const auto [first, last] = instances.equal_range(declared);
      for (const auto& [key, query] : std::ranges::subrange(first, last)) add_tracked(query, scope);
      if (count != queries_.size() || !follows_workload) continue;
      const auto running = before_->declared.find(declared);
      entries_.push_back({.declared = declared});
      queries_.push_back(demands);
      running_.push_back(running == before_->declared.end() ? nullptr : &running->second);
    }
    if (scope == Scope::Everything) add_delegated();
    for (const auto& query : tracked) {
      if (query->declared == nullptr && (scope == Scope::Everything || is_recurring(*query))) add_tracked(query, scope);
    }
  }

  std::vector<Switch> replan(const Cancellation& cancellation) {
    const auto measure = [&](const std::vector<planner::Scan>& scans) {
      return std::ranges::count_if(scans,
                                   [&](const planner::Scan& scan) { return survey_.measure(scan, cancellation); }) > 0;
    };
    measure(survey_.unmeasured());
    planner::Plan plan = search({});
    if (measure(plan.unmeasured)) plan = search({});
    return install(std::move(plan));
  }

  std::string report() { return report_json(queries_, search({.explain = true, .running_share = 0})); }

 private:
  struct Entry {
    const planner::WorkloadQuery* declared = nullptr;
    std::shared_ptr<TrackedQuery> tracked{};
    std::shared_ptr<const Planned> running{};
    std::vector<promql::DemandNodes> nodes{};
  };

  void add_tracked(const std::shared_ptr<TrackedQuery>& query, Scope scope) {
    const auto [plans, step, failure] = query->with_state([](const State& state) {
      return std::tuple(state.planned, state.times.step, state.failures > 0 ? state.failure.message : "");
    });
    if (!failure.empty() && delegated_.contains({query->compiled->text, step})) return;
    for (const std::shared_ptr<const Planned>& running : plans) {
      if (!running || (!failure.empty() && scope == Scope::Recurring)) continue;
      auto [demands, nodes] = lowered(*query, running->range, step, running->query.accuracy);
      survey_.add(*query->compiled, demands, running.get());
      if (!failure.empty()) demands.demands.clear();
      demands.why_no_demands = failure;
      demands.pin = failure.empty() ? demands.pin : planner::Pin();
      entries_.push_back({query->declared, query, running, std::move(nodes)});
      queries_.push_back(std::move(demands));
      // A choice that was made alone, on a guess, has no claim to stay.
      running_.push_back(running->is_joint || scope == Scope::Everything ? &running->plan : nullptr);
    }
  }

  // The upstream computes their steps, which leaves nothing to choose. So only a report has them.
  void add_delegated() {
    for (const DerivedStore::Entry& entry : tenant_.derived.entries()) {
      const auto kept = std::dynamic_pointer_cast<DelegatedQuery>(entry.state);
      if (!kept) continue;
      const std::string& text = kept->request().query;
      const Times times = kept->request().times;
      const auto lock = Cancellation::lock_soon(kept->mutex);
      auto demands =
          attempt([&] { return promql::metricsql::lower_delegated(text, times.end - times.start, times.step); });
      if (!demands || (lock && kept->failures > 0) || planning_.declarations_.find(text, times.step) != nullptr)
        continue;
      if (!delegated_.emplace(text, times.step).second) continue;
      planner::Query& query = queries_.emplace_back(text, text, *std::move(demands));
      query.every = (lock ? kept->rhythm.usual_gap() : std::nullopt).value_or(kAssumedEvery);
      if (planning_.deployment_.query_time_results_retained) query.pin.materialization = planner::Materialization::Kept;
      entries_.emplace_back();
      running_.push_back(nullptr);
    }
  }

  planner::Plan search(planner::PlanOptions options) const {
    options.time_limit = kSearchLimit;
    options.best_effort = true;
    options.running = running_;
    return value_or_fail(planner::plan(queries_, survey_.facts(), planning_.deployment_, options));
  }

  std::vector<Switch> install(planner::Plan plan) {
    JointPlan joint;
    std::vector<Switch> switches;
    for (auto [entry, demands, chosen] : std::views::zip(entries_, queries_, plan.queries)) {
      if (!entry.tracked) {
        joint.declared.emplace(entry.declared, std::move(chosen));
        continue;
      }
      const auto next =
          std::make_shared<const Planned>(*entry.tracked->compiled, std::move(demands), std::move(entry.nodes),
                                          entry.running->range, std::move(chosen), survey_.facts(), true);
      const bool installed = entry.tracked->with_state([&](State& state) {
        std::shared_ptr<const Planned>& slot = state.planned_for(next->query.accuracy);
        return slot == entry.running && (slot = next);
      });
      if (installed && next->plan.served && !serves_alike(next->plan, entry.running->plan)) {
        switches.push_back({tenant_.shared_from_this(), entry.tracked});
      }
    }
    joint.facts = survey_.facts();
    tenant_.planning.joint = std::make_shared<const JointPlan>(std::move(joint));
    return switches;
  }

  const std::scoped_lock<std::mutex> turn_;
  Planning& planning_;
  Tenant& tenant_;
  Survey survey_;
  std::shared_ptr<const JointPlan> before_;
  std::set<std::pair<std::string, Millis>> delegated_;  // Texts and steps.
  // These three are parallel.
  std::vector<Entry> entries_;
  std::vector<planner::Query> queries_;
  std::vector<const planner::QueryPlan*> running_;
};

Planning::Planning(const CurrentDeclarations& declarations, const Settings& settings)
    : declarations_(declarations), deployment_(declarations.workload().deployment) {
  deployment_.max_staleness = settings.max_staleness;
  deployment_.memory_limit = static_cast<double>(settings.memory_limit);
  redeclare(declarations.now(), [] {});
}

void Planning::redeclare(const Declarations& declarations, absl::FunctionRef<void()> install) {
  JointPlan joint{.facts = declarations.workload().facts};
  const auto queries = declarations.queries() | std::views::values | std::ranges::to<std::vector>();
  // Only a source whose size is declared may be read more widely than its queries ask.
  joint.facts.is_live = true;
  planner::Plan plan = value_or_fail(planner::plan(queries, joint.facts, deployment_, {.best_effort = true}));
  for (auto [declared, chosen] : std::views::zip(declarations.queries() | std::views::keys, plan.queries)) {
    joint.declared.emplace(declared, std::move(chosen));
  }

  const std::scoped_lock turn(planning_);
  install();
  declared_plan_ = std::make_shared<const JointPlan>(std::move(joint));
}

std::shared_ptr<const Planned> Planning::planned(Tenant& tenant, TrackedQuery& query, Times times,
                                                 const summary::AccuracyTarget& accuracy) {
  const Millis range = times.end - times.start;
  auto [found, spans_range, failed] = query.with_state([&](State& state) {
    const std::shared_ptr<const Planned>& running = state.planned_for(accuracy);
    // Viewers of one panel may look at different ranges. The plan is for the longest that has been asked lately.
    const bool is_own_range = !running || is_near(seconds(running->range + times.step), seconds(range + times.step));
    if (is_own_range || range > running->range) state.range_asked_at = Clock::now();
    const bool unreadable = state.failures > 0 &&
                            (state.failure.code == ErrorCode::TooLarge || state.failure.code == ErrorCode::Unsupported);
    return std::tuple(running,
                      is_own_range || (range < running->range && Clock::now() < state.range_asked_at + kRangeLife),
                      unreadable);
  });
  const auto is_as_assumed = [&](const Planned::Read& read) {
    const std::shared_ptr<Feed> feed = tenant.find_feed(read.key);
    const planner::Volume now = (feed ? feed->measured_volume() : std::nullopt).value_or(read.scanned);
    return is_near(now.series, read.scanned.series) && is_near(seconds(now.interval), seconds(read.scanned.interval));
  };
  const bool holds = found && found->query.accuracy == accuracy && spans_range &&
                     !widens_in_vain(tenant, found->query, found->plan, failed) &&
                     std::ranges::all_of(found->reads, is_as_assumed);
  if (!holds) {
    found = plan_alone(tenant, query, times, accuracy, found.get());
    query.with_state([&](State& state) { state.planned_for(accuracy) = found; });
  }
  // Another period makes the plan dearer and no less right, so the new state is built in the background.
  const bool keeps_period = is_near(seconds(found->query.every.value_or(0)), seconds(planned_every(query).value_or(0)));
  const auto life =
      query.with_state([](const State& state) { return state.stated_every != 0 ? kRulePlanLife : kPlanLife; });
  if ((!holds || !keeps_period || !found->is_joint || Clock::now() > tenant.planning.planned_at.load() + life) &&
      is_recurring(query)) {
    ask_for_replan(tenant);
  }
  return found;
}

std::shared_ptr<const Planned> Planning::plan_alone(Tenant& tenant, TrackedQuery& query, Times times,
                                                    const summary::AccuracyTarget& accuracy, const Planned* running) {
  const Millis range = times.end - times.start;
  auto [demands, nodes] = lowered(query, range, times.step, accuracy);
  std::shared_ptr<const JointPlan> joint = tenant.planning.joint.load();
  if (!joint) joint = declared_plan_;
  // The first request for a query of the workload finds its place in the plan waiting.
  if (const auto waiting = joint->declared.find(query.declared);
      running == nullptr && waiting != joint->declared.end() && query.declared->step == times.step &&
      query.declared->accuracy == accuracy && range <= 2 * query.declared->range &&
      !widens_in_vain(tenant, demands, waiting->second, false)) {
    return std::make_shared<const Planned>(*query.compiled, std::move(demands), std::move(nodes), query.declared->range,
                                           waiting->second, joint->facts, true);
  }

  planner::Facts declared;
  for (const planner::Demand& demand : demands.demands) {
    const auto& sources = declarations_.workload().facts.sources;
    if (const auto source = sources.find(demand.source); source != sources.end()) declared.sources.insert(*source);
  }
  Survey survey(tenant, std::move(declared));
  survey.add(*query.compiled, demands, running);
  planner::Plan plan =
      value_or_fail(planner::plan({&demands, 1}, survey.facts(), deployment_, {.time_limit = {}, .best_effort = true}));
  return std::make_shared<const Planned>(*query.compiled, std::move(demands), std::move(nodes), range,
                                         std::move(plan.queries.front()), survey.facts(), false);
}

Planned Planning::resumed(TrackedQuery& query, Millis range, Millis step, const summary::AccuracyTarget& accuracy,
                          planner::QueryPlan plan) {
  auto [demands, nodes] = lowered(query, range, step, accuracy);
  return {*query.compiled, std::move(demands), std::move(nodes), range, std::move(plan), {}, true};
}

void Planning::ask_for_replan(Tenant& tenant) {
  if (tenant.planning.is_waiting.exchange(true)) return;
  const std::scoped_lock lock(mutex_);
  waiting_.push_back(tenant.weak_from_this());
}

std::vector<Planning::Switch> Planning::replan_due(const Cancellation& cancellation) {
  std::vector<std::shared_ptr<Tenant>> due;
  {
    const std::scoped_lock lock(mutex_);
    std::erase_if(waiting_, [&](const std::weak_ptr<Tenant>& waiting) {
      const std::shared_ptr<Tenant> tenant = waiting.lock();
      if (tenant && Clock::now() < tenant->planning.paused_until) return false;
      if (tenant) due.push_back(tenant);
      return true;
    });
  }
  std::vector<Switch> switches;
  for (const std::shared_ptr<Tenant>& tenant : due) {
    const Instant began = Clock::now();
    tenant->planning.planned_at = began;
    tenant->planning.is_waiting = false;
    std::erase_if(tenant->planning.listings,
                  [&](const auto& entry) { return began > entry.second.made_at + std::chrono::hours(1); });
    const auto done = attempt([&] { return Round(*this, *tenant, Round::Scope::Recurring).replan(cancellation); });
    if (!done) spdlog::warn("keeping the old plan: {}", done.error().message);
    switches.append_range(done.value_or(std::vector<Switch>()));
    tenant->planning.paused_until =
        Clock::now() + std::max<Clock::duration>(kShortestPause, kPauseFactor * (Clock::now() - began));
  }
  return switches;
}

std::string Planning::report(Tenant& tenant) { return Round(*this, tenant, Round::Scope::Everything).report(); }

}  // namespace precis::metrics
