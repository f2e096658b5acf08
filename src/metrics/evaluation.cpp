#include "metrics/evaluation.h"

#include <algorithm>

#include "metrics/feed.h"
#include "metrics/reply.h"
#include "metrics/state_source.h"
#include "promql/number_format.h"

namespace precis::metrics {
namespace {

using promql::Expr;
using promql::Matrix;
using promql::Order;
using Purpose = StateSource::Purpose;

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

std::vector<promql::Note> write_range(const Evaluation& job, StateSource& source, http::BodyWriter& body) {
  const Expr& root = job.query.expr;
  const promql::Grid grid = job.times.grid();
  open_reply(body, "matrix");
  std::vector<promql::Note> notes;
  const auto write_kept = [&](KeptSteps& kept) {
    kept.write(grid, body);
    notes = kept.notes(grid, root.id);
  };
  const std::optional<Matrix> result =
      source.keeps_root() ? source.with_kept_root(write_kept) : source.engine().compute(root, grid);
  if (result) write_matrix(body, *result, grid);
  return result ? result->notes : notes;
}

std::vector<promql::Note> write_instant(const Evaluation& job, promql::Engine& engine, http::BodyWriter& body) {
  const Expr& root = job.query.expr;
  const Time time = job.times.end;
  if (root.type == promql::Type::String) {
    open_reply(body, "string");
    write_text(body, time, root.get<promql::String>().value);
    return {};
  }
  if (root.type == promql::Type::Matrix) {
    open_reply(body, "matrix");
    write_matrix(body, engine.evaluate_range_vector(root, time));
    return {};
  }
  const Matrix result = engine.evaluate(root, job.times.grid());
  if (root.type == promql::Type::Scalar) {
    require_close_enough(result.row(0)[0]);
    open_reply(body, "scalar");
    write_text(body, time, promql::format_plain(result.row(0).values[0]));
  } else {
    open_reply(body, "vector");
    write_vector(body, result, time + job.times.stamped_later);
  }
  return result.notes;
}

Answer write_answer(const Evaluation& job, StateSource& source, http::Encoding encoding) {
  http::BodyWriter body(encoding);
  const std::vector<promql::Note> notes =
      job.times.is_range() ? write_range(job, source, body) : write_instant(job, source.engine(), body);
  close_reply(body, notes, job.query.expr, job.query.text, approximation_warning(job.planned));
  return {std::move(body).finish(), source.pieces(), job.query.profile->cors_headers, job.planned.plan.guarantee};
}

// A long range is computed run by run, and misses its samples in that order. So each load reaches twice as far.
Interval with_what_follows(const Evaluation& job, const Feed::NotInMemory& missing, int earlier_loads) {
  constexpr int kMostDoublings = 10;
  const Time further = missing.span.from + (missing.span.size() << std::min(earlier_loads, kMostDoublings)) - 1;
  Interval span = missing.span;
  for (const Operand& operand : job.operands) {
    if (operand.store.get() == missing.feed && operand.span.contains(missing.span))
      span.to = std::max(span.to, std::min(further, operand.span.to));
  }
  return span;
}

template <class Use>
auto run_with_samples(const Evaluation& job, Order order, Purpose purpose, Use use) {
  for (int loads = 0; loads < kLoadsAllowed; ++loads) {
    try {
      StateSource source(job, order, purpose);
      return use(source);
    } catch (const Feed::NotInMemory& missing) {
      missing.feed->load(with_what_follows(job, missing, loads), job.sighting, job.cancellation);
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
  const auto answer_in = [&](Order chosen) {
    return run_with_samples(*this, chosen, Purpose::Answering,
                            [&](StateSource& source) { return write_answer(*this, source, encoding); });
  };
  const Order first = order;
  Result<Answer> answer = attempt([&] { return answer_in(first); });
  if (answer || answer.error().code != ErrorCode::Undecided || first == Order::Upstreams || planned.plan.guarantee ||
      !may_merge(query, planned.plan)) {
    return value_or_fail(std::move(answer));
  }
  // Last bits that merging left open are settled by adding the samples up in the upstream's order. The step at fault
  // will be in a range for a long time, so a range keeps to that order.
  Answer settled = answer_in(Order::Upstreams);
  if (times.is_range()) order = Order::Upstreams;
  return settled;
}

void Evaluation::prepare(http::Encoding encoding) const {
  run_with_samples(*this, order, Purpose::Preparing, [&](StateSource& source) {
    if (source.keeps_root()) {
      source.with_kept_root([&](KeptSteps& kept) { kept.prepare(times.grid(), encoding); });
    } else if (query.expr.type == promql::Type::Vector || query.expr.type == promql::Type::Scalar) {
      source.engine().compute(query.expr, times.grid());
    }
  });
}

}  // namespace precis::metrics
