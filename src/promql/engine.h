#pragma once

#include <absl/functional/function_ref.h>

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "base/cancellation.h"
#include "promql/window_functions.h"
#include "summary/sizing.h"

namespace precis::promql {

// The series of one selector, sorted by labels.
struct Selection {
  std::vector<const Labels*> labels;
  double samples_each = 0;  // Roughly.
  // Appends one series' samples, stale markers included. Called from several threads at once.
  std::function<void(std::size_t, std::vector<Sample>&)> read{};
};

// Where the engine gets its samples, and any state that saves it work.
class Source {
 public:
  virtual ~Source() = default;

  virtual Selection select(const Expr& selector, Interval span) = 0;

  // The call over this range selector, if the source can give it more cheaply than from all the samples.
  virtual std::optional<Rows> summarized(const Expr& /*selector*/, const WindowCall& /*call*/) { return std::nullopt; }

  // The aggregation, if the source can give it more cheaply than from its input. `parameter` is that of a topk.
  virtual std::optional<Matrix> aggregated(const Expr& /*expr*/, double /*parameter*/, const Grid& /*grid*/) {
    return std::nullopt;
  }

  // A source that keeps the steps of an expression is asked for them, and calls `compute` for those that it lacks.
  using Compute = absl::FunctionRef<Matrix(const Grid&)>;
  virtual bool keeps(const Expr& /*expr*/) const { return false; }
  virtual Matrix recall(const Expr& /*expr*/, const Grid& grid, Compute compute) { return compute(grid); }
};

struct EngineOptions {
  const Dialect* dialect;
  Interval request;  // Its start and end, for `@ start()` and `@ end()`.
  bool is_range = false;
  Order order = Order::Fastest;
  // Whether rows may have values in other pieces of the range, which this evaluation does not see.
  bool in_pieces = false;
  Cancellation cancellation{};
  // By node id, the aggregates to estimate, and the selectors whose windows the source estimates.
  std::map<std::size_t, summary::Sized> sketches{};
};

// A range vector: the samples of each series.
struct Series {
  Labels labels;
  std::vector<Sample> samples;
};

// Evaluates PromQL over float samples, a whole grid at a time. It fails wherever the upstream would fail, and
// wherever it cannot be sure to give the upstream's answer.
class Engine {
 public:
  Engine(Source& source, EngineOptions options) : source_(source), options_(std::move(options)) {}

  // For a scalar or an instant vector. The result carries the notes of the whole expression.
  Matrix evaluate(const Expr& expr, const Grid& grid);
  // The same, without asking the source for kept steps of the expression itself.
  Matrix compute(const Expr& expr, const Grid& grid);
  // For a range selector or a subquery.
  std::vector<Series> evaluate_range_vector(const Expr& expr, Time time);

  // Those that a selector or a subquery reads.
  Windows windows_of(const Expr& expr, const Grid& grid) const;

  // Whether two series that never meet could make this expression fail, by ending up with the same labels.
  static bool can_collide(const Expr& expr);

 private:
  Matrix matrix(const Expr& expr, const Grid& grid);
  Matrix evaluate_node(const Expr& expr, const Grid& grid);
  Rows rows(const Expr& expr, const Grid& grid);
  // For an operator that sees only some of the operand's labels, if `seen` says so.
  Matrix operand(const Expr& expr, const Grid& grid, const std::optional<Grouping>& seen);

  Matrix call(const Expr& expr, const Grid& grid);
  Matrix aggregation(const Expr& expr, const Grid& grid, const std::optional<Grouping>& seen = {});
  Matrix aggregate_with(const Expr& expr, double parameter, const Grid& grid, const std::optional<Grouping>& seen);
  Matrix aggregate_input(const Expr& expr, std::span<const double> parameters, const Grid& grid,
                         const std::optional<Grouping>& seen);
  Matrix estimate(const Expr& expr, const summary::Sized& sketch, double parameter, const Grid& grid);
  Matrix classic_histogram(const Expr& expr, const Grid& grid);
  // `merges` says whether the upstream joins series that end up with the same labels and never meet in time.
  Matrix distinct(Matrix relabelled, bool merges) const;

  enum class Reading : std::uint8_t { Value, Timestamp };
  Rows latest_rows(const Expr& selector, const Grid& grid, Reading reading);
  Rows window_rows(const Expr& expr, const Grid& grid);
  Rows selector_windows(const Expr& selector, const WindowCall& call);
  Rows subquery_windows(const Expr& subquery, const WindowCall& call);

  std::pair<Grid, Matrix> subquery_steps(const Expr& subquery, const Windows& windows);
  Rows noting_non_counters(const Expr& argument, const WindowCall& call, Rows rates);
  Rows noting_bad_ranks(const Expr& rank, const WindowCall& call, Rows quantiles);

  // The steps of a note, which is added if it is new.
  std::span<std::uint8_t> note(const NoteStyle& style, std::string_view metric, std::string_view detail,
                               std::size_t node, std::size_t steps);
  std::span<std::uint8_t> note_bad_rank(const Expr& rank, double value, std::size_t steps);
  // Keeps the query from being answered if any of these steps is in its range.
  std::span<std::uint8_t> unworded_note(const NoteStyle& style, std::size_t node, std::size_t steps) {
    return note({.kind = style.kind}, "", "", node, steps);
  }

  // Whether the request has several steps, and this value may differ between them.
  bool may_vary(const Expr& expr, const Grid& grid) const;
  void require_constant(const Expr& expr, const Grid& grid, std::string_view what) const;

  const Dialect& dialect() const { return *options_.dialect; }

  Source& source_;
  EngineOptions options_;
  std::vector<Note> notes_;  // Of the expression that `compute` is at.
};

}  // namespace precis::promql
