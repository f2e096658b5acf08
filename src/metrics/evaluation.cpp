#include "metrics/evaluation.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "metrics/feed.h"
#include "metrics/kept_steps.h"
#include "metrics/last_result.h"
#include "metrics/panes.h"
#include "metrics/reply.h"
#include "planner/costs.h"
#include "promql/aggregate.h"
#include "promql/estimate.h"
#include "promql/number_format.h"
#include "promql/own_verdict.h"

namespace precis::metrics {
namespace {

using planner::Materialization;
using promql::Expr;
using promql::Grid;
using promql::Matrix;
using promql::Order;

// Each retry loads samples that eviction had dropped. Past this many, eviction is winning.
constexpr int kLoadsAllowed = 32;

// Grafana shows warnings, and no headers.
std::string approximation_warning(const Planned& planned) {
  if (!planned.plan.guarantee) return "";
  const bool ranks = std::ranges::any_of(
      planned.sketches, [](const auto& entry) { return entry.second.family == summary::SketchFamily::CountMinHeap; });
  return "precis: this answer is approximate: " + describe(*planned.plan.guarantee) +
         (ranks ? "; no series that is left out exceeds a returned one by more than that error" : "");
}

// One attempt, during which no feed changes.
class Run final : public promql::Source {
 public:
  Run(const Evaluation& job, Order order)
      : job_(job),
        order_(order),
        planned_(job.planned),
        in_pieces_(job.query.expr.find([this](const Expr& node) { return keeps_steps(node); }) != nullptr),
        grid_(job.times.grid()),
        engine_(*this, {.dialect = &job.query.profile->dialect,
                        .request = {job.times.start, job.times.end},
                        .is_range = job.times.is_range(),
                        .order = order,
                        .in_pieces = in_pieces_,
                        .cancellation = job.cancellation,
                        .sketches = planned_.sketches}) {
    // In one order, so that no two runs can each wait for the other's feed.
    std::map<FeedId, const SeriesStore*> feeds;
    for (const Operand& operand : job.operands) feeds[operand.store->id()] = operand.store.get();
    for (const auto& [id, feed] : feeds) locks_.push_back(feed->lock());
  }

  Answer answer(http::Encoding encoding) {
    http::BodyWriter body(encoding);
    const std::vector<promql::Note> notes = job_.times.is_range() ? write_range(body) : write_instant(body);
    close_reply(body, notes, job_.query.expr, job_.query.text, approximation_warning(planned_));
    if (job_.times.is_range()) {
      const std::int64_t built = job_.query.selectors.empty() ? grid_.numbers().size() : built_steps_.size();
      pieces_.built += built;
      pieces_.reused += grid_.numbers().size() - built;
    }
    return {std::move(body).finish(), pieces_, job_.query.profile->cors_headers, planned_.plan.guarantee};
  }

  void prepare(http::Encoding encoding) {
    expects_these_times_ = !job_.times.is_range() && !planned_.plan.uses(Materialization::Ingestion);
    const Expr& root = job_.query.expr;
    only_builds_ = !job_.times.is_range();
    if (keeps_root()) {
      with_kept_root([&](KeptSteps& kept) { kept.prepare(grid_, encoding); });
    } else if (root.type == promql::Type::Vector || root.type == promql::Type::Scalar) {
      engine_.compute(root, grid_);
    }
  }

  promql::Selection select(const Expr& selector, Interval span) override {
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

  std::optional<promql::Rows> summarized(const Expr& selector, const promql::WindowCall& call) override {
    const std::size_t demand = job_.query.index_of(selector);
    Panes* panes = planned_.choice(demand).keys ? nullptr : panes_for(demand, call);
    if (panes == nullptr) return std::nullopt;
    return panes->evaluate(reader_of(demand), slots_of(selector, call.windows.span()), call);
  }

  std::optional<Matrix> aggregated(const Expr& expr, double parameter, const Grid& grid) override {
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

  bool keeps(const Expr& expr) const override { return keeps_steps(expr) || shared_result(expr); }

  Matrix recall(const Expr& expr, const Grid& grid, Compute compute) override {
    const std::string& own = job_.query.kept_keys[expr.id];
    return recall_as(own.empty() ? planned_.query.demands[*shared_result(expr)].result : own, expr, grid, compute);
  }

 private:
  bool is_on_grid(const Expr& expr) const { return job_.times.is_range() || job_.query.is_in_subquery(expr); }
  // Ahead of an instant, only panes and the steps of subqueries are of use later.
  bool skips_values(const Expr& expr) const { return only_builds_ && !job_.query.is_in_subquery(expr); }

  bool may_keep(const Expr& expr) const {
    return expr.find([&](const Expr& node) {
      return node.as<promql::Selector>() != nullptr &&
             planned_.choice(job_.query.index_of(node)).materialization == Materialization::Query;
    }) == nullptr;
  }

  bool shares(std::size_t demand) const {
    const Expr& result = *planned_.nodes[demand].result;
    return planned_.plan.demands[demand].shares_result && (is_on_grid(result) ? may_keep(result) : !only_builds_);
  }

  // The demand whose result this is, if another query reads it too. A ranking is shared before it is cut to size.
  std::optional<std::size_t> shared_result(const Expr& expr) const {
    const auto demand = planned_.demand_with(&promql::DemandNodes::result, expr);
    return demand && planned_.query.demands[*demand].places == 0 && shares(*demand) ? demand : std::nullopt;
  }

  bool keeps_root() const { return !job_.query.kept_keys.front().empty() && may_keep(job_.query.expr); }

  bool keeps_steps(const Expr& expr) const {
    if (!job_.query.kept_keys[expr.id].empty()) return may_keep(expr);
    return shared_result(expr) && is_on_grid(expr);
  }

  std::optional<Matrix> from_shared_ranking(std::size_t demand, double places, const Grid& grid) {
    const Expr& expr = *planned_.nodes[demand].result;
    const auto& how = expr.get<promql::Aggregate>();
    const auto rank = [&](double how_many, Matrix input) {
      std::vector<promql::Note> notes = std::exchange(input.notes, {});
      Matrix ranked = take_ranked(how, how_many, std::move(input));
      ranked.notes = std::move(notes);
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

  Panes::Reader reader_of(std::size_t demand) {
    return {*job_.operands[demand].store, planned_.choice(demand).levels, job_.state_until, pieces_};
  }

  // Null if the plan has none for this call, or they would not pay here.
  Panes* panes_for(std::size_t index, const promql::WindowCall& call) {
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
    if (expects_these_times_ && call.windows.grid.count == 1) panes.expect(reader_of(index), call.windows.first);
    return &panes;
  }

  Matrix recall_as(const std::string& text, const Expr& expr, const Grid& grid, Compute compute) {
    if (!is_on_grid(expr)) return recall_instant(text, expr, grid, compute);
    KeptSteps& kept = kept_steps(text, expr, grid);
    const auto lock = job_.cancellation.lock(kept.mutex);
    const bool in_subquery = job_.query.is_in_subquery(expr);
    const bool outermost = in_subquery && !std::exchange(counting_subquery_, true);
    std::int64_t computed = 0;
    std::optional<Matrix> unkept = kept.fill(grid, expr.id, [&](const Grid& missing) {
      computed += missing.numbers().size();
      return in_subquery ? compute(missing) : while_computing(missing, compute);
    });
    if (outermost) {
      counting_subquery_ = false;
      note_work();
      pieces_.built += computed;
      pieces_.reused += std::max<std::int64_t>(grid.numbers().size() - computed, 0);
    }
    return unkept ? *std::move(unkept) : kept.extract(grid, expr.id);
  }

  Matrix recall_instant(const std::string& text, const Expr& expr, const Grid& grid, Compute compute) {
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

  const Operand& operand_of(const Expr& selector) const { return job_.operands[job_.query.index_of(selector)]; }

  std::vector<Slot> slots_of(const Expr& selector, Interval span) const {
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

  // A step of the request counts as built if any samples or panes were read for it.
  void note_work() { built_steps_.add(computing_.numbers()); }

  Matrix while_computing(const Grid& steps, Compute compute) {
    const Grid outer = std::exchange(computing_, steps);
    Matrix result = compute(steps);
    computing_ = outer;
    return result;
  }

  // The state under this key for the expression's feeds, which `make` gives the first time.
  template <class Make>
  Derived& state_of(const Expr& expr, std::string key, Make make) {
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

  KeptSteps& kept_steps(const std::string& text, const Expr& expr, const Grid& grid) {
    return static_cast<KeptSteps&>(
        state_of(expr, fmt::format("steps {} {} {}", grid.step, grid.phase(), text), [&](auto dependencies) {
          return std::make_shared<KeptSteps>(grid, std::move(dependencies), job_.settings, job_.meters);
        }));
  }

  // Calls `use` with the steps of the whole query, or returns them if they were too many to keep.
  template <class Use>
  std::optional<Matrix> with_kept_root(Use use) {
    const Expr& root = job_.query.expr;
    KeptSteps& kept = kept_steps(job_.query.kept_keys[root.id], root, grid_);
    const auto lock = job_.cancellation.lock(kept.mutex);
    std::optional<Matrix> unkept = kept.fill(grid_, root.id, [&](const Grid& missing) {
      return while_computing(missing, [&](const Grid& steps) { return engine_.compute(root, steps); });
    });
    if (!unkept) use(kept);
    return unkept;
  }

  std::vector<promql::Note> write_range(http::BodyWriter& body) {
    const Expr& root = job_.query.expr;
    open_reply(body, "matrix");
    std::vector<promql::Note> notes;
    const auto write_kept = [&](KeptSteps& kept) {
      kept.write(grid_, body);
      notes = kept.notes(grid_, root.id);
    };
    const std::optional<Matrix> result = keeps_root() ? with_kept_root(write_kept) : engine_.compute(root, grid_);
    if (result) write_matrix(body, *result, grid_);
    return result ? result->notes : notes;
  }

  std::vector<promql::Note> write_instant(http::BodyWriter& body) {
    const Expr& root = job_.query.expr;
    if (root.type == promql::Type::String) {
      open_reply(body, "string");
      write_text(body, grid_.start, root.get<promql::String>().value);
      return {};
    }
    if (root.type == promql::Type::Matrix) {
      open_reply(body, "matrix");
      write_matrix(body, engine_.evaluate_range_vector(root, grid_.start));
      return {};
    }
    const Matrix result = engine_.evaluate(root, grid_);
    if (root.type == promql::Type::Scalar) {
      require_close_enough(result.row(0)[0]);
      open_reply(body, "scalar");
      write_text(body, grid_.start, promql::format_plain(result.row(0).values[0]));
    } else {
      open_reply(body, "vector");
      write_vector(body, result, grid_.start + job_.times.stamped_later);
    }
    return result.notes;
  }

  const Evaluation& job_;
  const Order order_;
  const Planned& planned_;
  bool only_builds_ = false;
  const bool in_pieces_;
  const Grid grid_;
  std::vector<std::shared_lock<std::shared_timed_mutex>> locks_;
  std::vector<std::shared_ptr<Derived>> in_use_;
  promql::Engine engine_;

  Grid computing_ = grid_;  // The steps of the request that are being computed.
  bool counting_subquery_ = false;
  bool expects_these_times_ = false;  // It runs just ahead of a periodic instant query.
  IntervalSet built_steps_;
  Pieces pieces_;
};

template <class Use>
auto run_with_samples(const Evaluation& job, Order order, Use use) {
  for (int loads = 0; loads < kLoadsAllowed; ++loads) {
    try {
      Run run(job, order);
      return use(run);
    } catch (const Feed::NotInMemory& missing) {
      missing.feed->load(missing.span, job.sighting, job.cancellation);
    } catch (const Failure& failure) {
      if (failure.error.code == ErrorCode::Corrupt) {
        for (const Operand& operand : job.operands) operand.store->forget(kAllTime);
      }
      throw;
    }
  }
  fail(ErrorCode::TooLarge, "the raw samples do not stay within the memory limit");
}

// Whether some window may have been summed from parts, in panes or while sliding.
bool may_merge(const CompiledQuery& query, const planner::QueryPlan& plan) {
  if (std::ranges::any_of(plan.demands,
                          [](const planner::DemandPlan& demand) { return demand.choice.keys.has_value(); }))
    return true;
  return query.expr.find([](const Expr& node) {
    const auto* call = node.as<promql::Call>();
    const auto family = call != nullptr ? summary::exact_family(call->function->intent) : std::nullopt;
    return family == summary::Family::Sum || family == summary::Family::Moments || family == summary::Family::Counter;
  }) != nullptr;
}

}  // namespace

Answer Evaluation::answer(http::Encoding encoding) const {
  const auto write = [&](Run& run) { return run.answer(encoding); };
  const Order first = order;
  Result<Answer> answer = attempt([&] { return run_with_samples(*this, first, write); });
  if (answer || answer.error().code != ErrorCode::Undecided || first == Order::Upstreams || planned.plan.guarantee ||
      !may_merge(query, planned.plan)) {
    return value_or_fail(std::move(answer));
  }
  // Last bits that merging left open are settled by adding the samples up in the upstream's order. The step at fault
  // will be in a range for a long time, so a range keeps to that order.
  Answer settled = run_with_samples(*this, Order::Upstreams, write);
  if (times.is_range()) order = Order::Upstreams;
  return settled;
}

void Evaluation::prepare(http::Encoding encoding) const {
  run_with_samples(*this, order, [&](Run& run) { run.prepare(encoding); });
}

}  // namespace precis::metrics
