#include "metrics/evaluation.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "metrics/kept_steps.h"
#include "metrics/panes.h"
#include "metrics/reply.h"
#include "promql/estimate.h"
#include "promql/number_format.h"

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
std::string approximation_warning(const Route& route) {
  if (!route.guarantee) return "";
  const bool ranks = std::ranges::any_of(
      route.sketches, [](const auto& entry) { return entry.second.family == summary::SketchFamily::CountMinHeap; });
  return "precis: this answer is approximate: " + describe(*route.guarantee) +
         (ranks ? "; no series that is left out exceeds a returned one by more than that error" : "");
}

// One attempt, during which no feed changes.
class Run final : public promql::Source {
 public:
  Run(const Evaluation& job, Order order)
      : job_(job),
        order_(order),
        keeps_state_(!job.route.plan.uses(Materialization::Query)),
        in_pieces_(keeps_state_ && !std::ranges::all_of(job.query.kept_keys, &std::string::empty)),
        grid_(job.route.times.grid()),
        engine_(*this, {.dialect = &job.query.profile->dialect,
                        .request = {job.route.times.start, job.route.times.end},
                        .is_range = job.route.times.is_range(),
                        .order = order,
                        .in_pieces = in_pieces_,
                        .cancellation = job.cancellation,
                        .sketches = job.route.sketches}) {
    // In one order, so that no two runs can each wait for the other's feed.
    std::map<FeedId, const Feed*> feeds;
    for (const Binding& binding : job.route.bindings) feeds[binding.feed->id()] = binding.feed.get();
    for (const auto& [id, feed] : feeds) locks_.push_back(feed->lock());
  }

  Answer answer(http::Encoding encoding) {
    http::BodyWriter body(encoding);
    const std::vector<promql::Note> notes = job_.route.times.is_range() ? write_range(body) : write_instant(body);
    close_reply(body, notes, job_.query.expr, job_.query.text, approximation_warning(job_.route));
    if (job_.route.times.is_range()) {
      const std::int64_t built = job_.query.selectors.empty() ? grid_.numbers().size() : built_steps_.size();
      pieces_.built += built;
      pieces_.reused += grid_.numbers().size() - built;
    }
    return {std::move(body).finish(), pieces_, job_.query.profile->cors_headers, job_.route.guarantee};
  }

  void prepare(http::Encoding encoding) {
    expects_these_times_ = !job_.route.times.is_range() && !job_.route.plan.uses(Materialization::Ingestion);
    const Expr& root = job_.query.expr;
    if (keeps(root)) {
      with_kept_root([&](KeptSteps& kept) { kept.prepare(grid_, encoding); });
    } else if (root.type == promql::Type::Vector || root.type == promql::Type::Scalar) {
      engine_.evaluate(root, grid_);
    }
  }

  promql::Selection select(const Expr& selector, Interval span) override {
    const Binding& binding = binding_of(selector);
    binding.feed->require(span);
    note_work();
    const SeriesTable& table = binding.feed->table();
    std::vector<Slot> slots = slots_of(selector, span);
    promql::Selection selection{.labels = {},
                                .samples_each = binding.feed->volume().samples_in(static_cast<double>(span.size()))};
    selection.labels.reserve(slots.size());
    for (const Slot slot : slots) selection.labels.push_back(&table[slot].labels);
    selection.read = [&table, span, slots = std::move(slots)](std::size_t index, std::vector<Sample>& out) {
      table.prefetch(slots, index, span);
      table[slots[index]].data.read(span, out);
    };
    return selection;
  }

  std::optional<promql::Rows> summarized(const Expr& selector, const promql::WindowCall& call) override {
    const std::size_t index = job_.query.index_of(selector);
    const planner::Demand& demand = job_.route.demands.demands[index];
    const planner::Candidate& choice = job_.route.plan.choices[index];
    if (!choice.paning || summary::exact_family(call.function->intent) != choice.paning->family) return std::nullopt;
    // Over many steps, sliding through the raw samples is cheaper than two edges and some merges for each.
    const auto steps = static_cast<double>(call.windows.grid.count);
    const planner::Pin& pin = job_.route.demands.pin;
    if (!pin.pane && !pin.family && !pin.sketch &&
        planner::compute_cost(demand, steps, choice.paning) > planner::compute_cost(demand, steps)) {
      return std::nullopt;
    }
    note_work();
    const std::shared_ptr<Feed>& feed = job_.route.bindings[index].feed;
    const auto create = [&]() -> std::shared_ptr<Derived> { return Panes::create(*choice.paning, job_.meters); };
    const std::string key = fmt::format("{} {} {}", choice.paning->name(), choice.paning->width,
                                        choice.sketch ? choice.sketch->shape.width : 0);
    if (choice.sketch) promql::require_sized_for(*choice.sketch, feed->table().order().size());
    const auto& panes = in_use_.emplace_back(
        choice.materialization == Materialization::Query ? create() : job_.tenant.derived(key, {&feed, 1}, create));
    if (expects_these_times_ && call.windows.grid.count == 1)
      static_cast<Panes&>(*panes).expect(*feed, call.windows.first);
    return static_cast<Panes&>(*panes).evaluate(*feed, slots_of(selector, call.windows.span()), call, pieces_);
  }

  bool keeps(const Expr& expr) const override { return keeps_state_ && !job_.query.kept_keys[expr.id].empty(); }

  Matrix recall(const Expr& expr, const Grid& grid, Compute compute) override {
    KeptSteps& kept = kept_steps(expr, grid);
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

 private:
  const Binding& binding_of(const Expr& selector) const { return job_.route.bindings[job_.query.index_of(selector)]; }

  std::vector<Slot> slots_of(const Expr& selector, Interval span) const {
    const Binding& binding = binding_of(selector);
    promql::Matchers filter = selector.get<promql::Selector>().matchers;
    std::erase_if(filter,
                  [&](const promql::Matcher& one) { return std::ranges::contains(binding.feed->matchers(), one); });
    // Series from other pieces of the range must be there to collide with.
    return binding.feed->table().select(filter, in_pieces_ && job_.query.can_collide ? binding.span.hull(span) : span);
  }

  // A step of the request counts as built if any samples or panes were read for it.
  void note_work() { built_steps_.add(computing_.numbers()); }

  Matrix while_computing(const Grid& steps, Compute compute) {
    const Grid outer = std::exchange(computing_, steps);
    Matrix result = compute(steps);
    computing_ = outer;
    return result;
  }

  KeptSteps& kept_steps(const Expr& expr, const Grid& grid) {
    const promql::Dialect& dialect = job_.query.profile->dialect;
    std::vector<KeptSteps::Dependency> dependencies;
    std::vector<std::shared_ptr<Feed>> feeds;
    for (promql::Input input : promql::inputs_of(expr, {}, dialect)) {
      feeds.push_back(binding_of(*std::exchange(input.selector, nullptr)).feed);
      dependencies.push_back({feeds.back()->id(), input});
    }
    std::string key = fmt::format("{} {} {} {} {}", job_.query.kept_keys[expr.id], grid.step, grid.phase(),
                                  std::to_underlying(order_), job_.sighting.profile_epoch);
    // Estimates are never mistaken for exact steps, or for those of another sketch.
    for (const auto& [node, sketch] : job_.route.sketches) {
      if (expr.find([&](const Expr& below) { return below.id == node; }) == nullptr) continue;
      key += fmt::format(" {}:{}:{}:{}", node - expr.id, name_of(sketch.family), sketch.shape.width, sketch.shape.rows);
    }
    return static_cast<KeptSteps&>(
        *in_use_.emplace_back(job_.tenant.derived(key, feeds, [&]() -> std::shared_ptr<Derived> {
          return std::make_shared<KeptSteps>(grid, std::move(dependencies), job_.settings.memory_limit / 4,
                                             job_.meters);
        })));
  }

  // Calls `use` with the steps of the whole query, or returns them if they were too many to keep.
  template <class Use>
  std::optional<Matrix> with_kept_root(Use use) {
    const Expr& root = job_.query.expr;
    KeptSteps& kept = kept_steps(root, grid_);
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
    const std::optional<Matrix> result = keeps(root) ? with_kept_root(write_kept) : engine_.compute(root, grid_);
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
    const Matrix result = engine_.compute(root, grid_);
    if (root.type == promql::Type::Scalar) {
      require_close_enough(result.row(0)[0]);
      open_reply(body, "scalar");
      write_text(body, grid_.start, promql::format_plain(result.row(0).values[0]));
    } else {
      open_reply(body, "vector");
      write_vector(body, result, grid_.start);
    }
    return result.notes;
  }

  const Evaluation& job_;
  const Order order_;
  const bool keeps_state_;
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
        for (const Binding& binding : job.route.bindings) binding.feed->forget();
      }
      throw;
    }
  }
  fail(ErrorCode::TooLarge, "the raw samples do not stay within the memory limit");
}

// Whether some window may have been summed from parts, in panes or while sliding.
bool may_merge(const CompiledQuery& query) {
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
  if (answer || answer.error().code != ErrorCode::Undecided || first == Order::Upstreams || route.guarantee ||
      !may_merge(query)) {
    return value_or_fail(std::move(answer));
  }
  // Last bits that merging left open are settled by adding the samples up in the upstream's order. The step at fault
  // will be in a range for a long time, so a range keeps to that order.
  Answer settled = run_with_samples(*this, Order::Upstreams, write);
  if (route.times.is_range()) order = Order::Upstreams;
  return settled;
}

void Evaluation::prepare(http::Encoding encoding) const {
  run_with_samples(*this, order, [&](Run& run) { run.prepare(encoding); });
}

}  // namespace precis::metrics
