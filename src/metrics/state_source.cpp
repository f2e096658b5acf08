#include "metrics/state_source.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "metrics/last_result.h"
#include "planner/costs.h"
#include "promql/estimate.h"
#include "promql/own_verdict.h"
#include "promql/ranking.h"

namespace precis::metrics {

using planner::Materialization;
using promql::Matrix;
using promql::Order;

StateSource::StateSource(const Evaluation& job, Order order, Purpose purpose)
    : job_(job),
      order_(order),
      planned_(job.planned),
      only_builds_(purpose == Purpose::Preparing && !job.times.is_range()),
      in_pieces_(job.query.expr.find([this](const Expr& node) { return keeps_steps(node); }) != nullptr),
      grid_(job.times.grid()),
      engine_(*this, {.dialect = &job.query.profile->dialect,
                      .request = {job.times.start, job.times.end},
                      .is_range = job.times.is_range(),
                      .order = order,
                      .in_pieces = in_pieces_,
                      .cancellation = job.cancellation,
                      .sketches = planned_.sketches}) {
  // In one order, so that no two evaluations can each wait for the other's feed.
  std::map<FeedId, const SeriesStore*> feeds;
  for (const Operand& operand : job.operands) feeds[operand.store->id()] = operand.store.get();
  for (const auto& [id, feed] : feeds) locks_.push_back(feed->lock());
}

Pieces StateSource::pieces() const {
  if (!job_.times.is_range()) return pieces_;
  const std::int64_t built = job_.query.selectors.empty() ? grid_.numbers().size() : built_steps_.size();
  return {.reused = pieces_.reused + grid_.numbers().size() - built, .built = pieces_.built + built};
}

promql::Selection StateSource::select(const Expr& selector, Interval span) {
  if (skips_values(selector)) return {};
  const Operand& operand = operand_of(selector);
  operand.store->require(span);
  note_work();
  const SeriesTable& table = operand.store->table();
  std::vector<Slot> slots = slots_of(selector, span);
  promql::Selection selection;
  selection.labels.reserve(slots.size());
  for (const Slot slot : slots) selection.labels.push_back(&table[slot].labels);
  // One step of an instant selector needs only the newest sample, which is nearly always in the last moments.
  const bool wants_newest = selector.get<promql::Selector>().range == 0 &&
                            span.size() <= planned_.query.demands[job_.query.index_of(selector)].window + 1;
  const Interval first = wants_newest ? span.intersection({span.to - (2 * operand.volume.interval), span.to}) : span;
  selection.samples_each = operand.store->volume().samples_in(static_cast<double>(first.size()));
  selection.read = [&table, span, first, slots = std::move(slots)](std::size_t index, std::vector<Sample>& out) {
    table.prefetch(slots, index, first);
    const std::size_t before = out.size();
    table[slots[index]].data.read(first, out);
    if (out.size() == before && first != span) table[slots[index]].data.read(span, out);
  };
  return selection;
}

std::optional<promql::Rows> StateSource::summarized(const Expr& selector, const promql::WindowCall& call) {
  const std::size_t demand = job_.query.index_of(selector);
  Panes* panes = planned_.choice(demand).keys ? nullptr : panes_for(demand, call);
  if (panes == nullptr) return std::nullopt;
  return panes->evaluate(reader_of(demand), slots_of(selector, call.windows.span()), call);
}

std::optional<Matrix> StateSource::aggregated(const Expr& expr, double parameter, const Grid& grid) {
  const auto ranked = planned_.demand_with(&promql::DemandNodes::result, expr);
  if (ranked && is_ranking(expr.get<promql::Aggregate>().op) && shares(*ranked))
    return from_shared_ranking(*ranked, parameter, grid);
  const auto merged = planned_.demand_with(&promql::DemandNodes::aggregate, expr);
  if (!merged || !planned_.choice(*merged).keys || order_ != Order::Fastest) return std::nullopt;
  const Expr& selector = *planned_.nodes[*merged].own;
  const promql::WindowCall call{expr.args.back().get<promql::Call>().function, &job_.query.profile->dialect,
                                engine_.windows_of(selector, grid), selector.get<promql::Selector>().range,
                                &job_.cancellation};
  Panes* panes = panes_for(*merged, call);
  if (panes == nullptr) return std::nullopt;
  return panes->evaluate_groups(reader_of(*merged), slots_of(selector, call.windows.span()), call,
                                expr.get<promql::Aggregate>().grouping);
}

Matrix StateSource::recall(const Expr& expr, const Grid& grid, Compute compute) {
  const std::string& own = job_.query.kept_keys[expr.id];
  return recall_as(own.empty() ? planned_.query.demands[*shared_result(expr)].result : own, expr, grid, compute);
}

bool StateSource::may_keep(const Expr& expr) const {
  return expr.find([&](const Expr& node) {
    return node.as<promql::Selector>() != nullptr &&
           planned_.choice(job_.query.index_of(node)).materialization == Materialization::Query;
  }) == nullptr;
}

bool StateSource::shares(std::size_t demand) const {
  const Expr& result = *planned_.nodes[demand].result;
  return planned_.plan.demands[demand].shares_result && (is_on_grid(result) ? may_keep(result) : !only_builds_);
}

std::optional<std::size_t> StateSource::shared_result(const Expr& expr) const {
  const auto demand = planned_.demand_with(&promql::DemandNodes::result, expr);
  return demand && planned_.query.demands[*demand].places == 0 && shares(*demand) ? demand : std::nullopt;
}

bool StateSource::keeps_root() const { return !job_.query.kept_keys.front().empty() && may_keep(job_.query.expr); }

bool StateSource::keeps_steps(const Expr& expr) const {
  if (!job_.query.kept_keys[expr.id].empty()) return may_keep(expr);
  return shared_result(expr) && is_on_grid(expr);
}

std::optional<Matrix> StateSource::from_shared_ranking(std::size_t demand, double places, const Grid& grid) {
  const Expr& expr = *planned_.nodes[demand].result;
  const auto& how = expr.get<promql::Aggregate>();
  const auto rank = [&](double how_many, Matrix input) {
    Matrix ranked = take_ranked(how, std::vector(input.steps(), how_many), input);
    ranked.notes = std::move(input.notes);
    return ranked;
  };
  const double most = planned_.plan.demands[demand].places;
  const Result<Matrix> shared = attempt([&] {
    return recall_as(fmt::format("{} {}", most, planned_.query.demands[demand].result), expr, grid,
                     [&](const Grid& steps) { return rank(most, engine_.evaluate(expr.args.back(), steps)); });
  });
  // A tie for a later place is no concern of this query's.
  if (!shared && shared.error().code == ErrorCode::Undecided) return std::nullopt;
  return rank(places, value_or_fail(shared));
}

Panes::Reader StateSource::reader_of(std::size_t demand) {
  return {*job_.operands[demand].store, planned_.choice(demand).levels, job_.state_until, pieces_};
}

Panes* StateSource::panes_for(std::size_t index, const promql::WindowCall& call) {
  const planner::Demand& demand = planned_.query.demands[index];
  const planner::Choice& choice = planned_.choice(index);
  const std::optional<planner::Paning> paning = choice.paning();
  if (!paning || summary::exact_family(call.function->intent) != paning->form.family) return nullptr;
  // Over many steps, sliding through the raw samples is cheaper than two edges and some merges for each.
  const auto steps = static_cast<double>(call.windows.grid.count);
  const Operand& operand = job_.operands[index];
  if (steps > 1 && job_.deployment.raw_data_retained && !planned_.query.pin.names_summary() &&
      planner::compute_cost(demand, operand.volume, steps, *paning, choice.keys ? 1 : operand.volume.series,
                            job_.deployment.costs) >
          planner::compute_cost(demand, operand.volume, steps, job_.deployment.costs)) {
    return nullptr;
  }
  note_work();
  const auto create = [&]() -> std::shared_ptr<Derived> { return Panes::create(choice, job_.meters); };
  auto& panes = static_cast<Panes&>(
      *in_use_.emplace_back(choice.materialization == Materialization::Query
                                ? create()
                                : job_.derived.find_or_make(Panes::key_of(choice), 0, {&operand.store, 1}, create)));
  // A run that only builds comes just ahead of a periodic query, unless it belongs to ingestion.
  if (only_builds_ && !planned_.plan.uses(Materialization::Ingestion) && call.windows.grid.count == 1)
    panes.expect(reader_of(index), call.windows.first);
  return &panes;
}

Matrix StateSource::recall_as(const std::string& text, const Expr& expr, const Grid& grid, Compute compute) {
  if (!is_on_grid(expr)) return recall_instant(text, expr, grid, compute);
  KeptSteps& kept = kept_steps(text, expr, grid);
  const auto lock = job_.cancellation.lock(kept.mutex);
  const bool in_subquery = job_.query.is_in_subquery(expr);
  const bool outermost = in_subquery && !std::exchange(counting_subquery_, true);
  std::int64_t computed = 0;
  std::optional<Matrix> unkept = fill(kept, expr, grid, [&](const Grid& missing) {
    computed += missing.numbers().size();
    return in_subquery ? compute(missing) : while_computing(missing, compute);
  });
  if (outermost) {
    counting_subquery_ = false;
    note_work();
    pieces_.built += computed;
    pieces_.reused += std::max<std::int64_t>(grid.numbers().size() - computed, 0);
  }
  if (unkept) return *std::move(unkept);
  return kept.extract(grid, expr.id,
                      job_.query.can_collide ? KeptSteps::Absentees::Listed : KeptSteps::Absentees::LeftOut);
}

Matrix StateSource::recall_instant(const std::string& text, const Expr& expr, const Grid& grid, Compute compute) {
  auto& last = static_cast<LastResult&>(
      state_of(expr, text, [&](const auto& /*dependencies*/) { return std::make_shared<LastResult>(job_.meters); }));
  const auto lock = job_.cancellation.lock(last.mutex);
  if (std::optional<Matrix> found = last.find(grid.start, expr.id)) {
    ++pieces_.reused;
    return *std::move(found);
  }
  Matrix computed = compute(grid);
  last.store(grid.start, computed, expr.id);
  return computed;
}

std::vector<Slot> StateSource::slots_of(const Expr& selector, Interval span) const {
  if (skips_values(selector)) return {};
  const Operand& operand = operand_of(selector);
  // Series from other pieces of the range must be there to collide with.
  std::vector<Slot> slots =
      operand.store->table().select(operand.store->beyond(selector.get<promql::Selector>().matchers),
                                    in_pieces_ && job_.query.can_collide ? operand.span.hull(span) : span);
  if (const auto sketch = planned_.sketches.find(selector.id); sketch != planned_.sketches.end()) {
    promql::require_sized_for(sketch->second, slots.size());
  }
  return slots;
}

Matrix StateSource::while_computing(const Grid& steps, Compute compute) {
  const Grid outer = std::exchange(computing_, steps);
  Matrix result = compute(steps);
  computing_ = outer;
  return result;
}

Derived& StateSource::state_of(const Expr& expr, std::string key, MakeState make) {
  std::vector<KeptSteps::Dependency> dependencies;
  std::vector<std::shared_ptr<SeriesStore>> feeds;
  for (promql::Input input : promql::inputs_of(expr, {}, job_.query.profile->dialect)) {
    feeds.push_back(operand_of(*std::exchange(input.selector, nullptr)).store);
    dependencies.push_back({feeds.back()->id(), input});
  }
  key += fmt::format(" {} {}", std::to_underlying(order_), promql::OwnVerdict::holds());
  // Estimates are never mistaken for exact values, or for those of another sketch.
  for (const auto& [node, sketch] : planned_.sketches) {
    if (expr.find([&](const Expr& below) { return below.id == node; }) == nullptr) continue;
    key += fmt::format(" {}:{}:{}:{}", node - expr.id, name_of(sketch.family), sketch.shape.width, sketch.shape.rows);
  }
  return *in_use_.emplace_back(
      job_.derived.find_or_make(std::move(key), job_.sighting.profile_epoch, feeds,
                                [&]() -> std::shared_ptr<Derived> { return make(std::move(dependencies)); }));
}

KeptSteps& StateSource::kept_steps(const std::string& text, const Expr& expr, const Grid& grid) {
  return static_cast<KeptSteps&>(
      state_of(expr, fmt::format("steps {} {} {}", grid.step, grid.phase(), text), [&](auto dependencies) {
        return std::make_shared<KeptSteps>(grid, std::move(dependencies), job_.settings, job_.meters);
      }));
}

std::optional<Matrix> StateSource::with_kept_root(absl::FunctionRef<void(KeptSteps&)> use) {
  const Expr& root = job_.query.expr;
  KeptSteps& kept = kept_steps(job_.query.kept_keys[root.id], root, grid_);
  const auto lock = job_.cancellation.lock(kept.mutex);
  std::optional<Matrix> unkept = fill(kept, root, grid_, [&](const Grid& missing) {
    return while_computing(missing, [&](const Grid& steps) { return engine_.compute(root, steps); });
  });
  if (!unkept) use(kept);
  return unkept;
}

// The upstream may refuse a range in which two series get the same labels, even at different steps. Any step that is
// computed shows that, since it has a row for each series of the range, provided that what is kept below it is whole.
std::optional<Matrix> StateSource::fill(KeptSteps& kept, const Expr& expr, const Grid& grid, Compute compute) {
  if (!job_.query.can_collide) return kept.fill(grid, expr.id, steps_at_once(expr, grid.step), compute);
  const Grid whole = whole_grid(expr, grid);
  const Interval steps = whole.numbers();
  bool computed = false;
  std::optional<Matrix> unkept = kept.fill(whole, expr.id, steps.size(), [&](const Grid& missing) {
    computed = true;
    return compute(missing);
  });
  if (unkept) return steps == grid.numbers() ? *std::move(unkept) : compute(grid);
  if (!computed && (kept.seen_together.contains(steps) || !promql::Engine::can_collide(expr))) return std::nullopt;
  if (!computed) compute(grid.numbered({steps.to, steps.to}));
  kept.seen_together = steps;
  return std::nullopt;
}

promql::Grid StateSource::whole_grid(const Expr& expr, const Grid& grid) const {
  Interval steps = grid.numbers();
  for (const promql::Input& input : promql::inputs_of(expr, {}, job_.query.profile->dialect)) {
    const Interval read = operand_of(*input.selector).span;
    if (!input.anchored)
      steps = steps.hull(grid.numbers_within({read.from - input.reach.from, read.to - input.reach.to}));
  }
  return grid.numbered(steps);
}

// A run of steps involves only the series that live through it, and its intermediate results are smaller. But each
// run reads its first windows anew.
std::int64_t StateSource::steps_at_once(const Expr& expr, Millis step) const {
  constexpr double kValuesAtOnce = 2 << 20;
  constexpr std::int64_t kWindowsInRun = 8;
  double series = 1;
  Millis reach = 0;
  for (const promql::Input& input : promql::inputs_of(expr, {}, job_.query.profile->dialect)) {
    series = std::max(series, operand_of(*input.selector).store->volume().series);
    reach = std::max(reach, input.reach.size());
  }
  return std::max({static_cast<std::int64_t>(kValuesAtOnce / series), kWindowsInRun * ceil_div(reach, step),
                   std::int64_t{Tile::kSteps}});
}

}  // namespace precis::metrics
