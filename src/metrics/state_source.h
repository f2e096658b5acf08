#pragma once

#include "metrics/evaluation.h"
#include "metrics/kept_steps.h"
#include "metrics/panes.h"

namespace precis::metrics {

// Gives the engine of one evaluation its samples, panes and kept steps. No feed changes while it lives.
class StateSource final : public promql::Source {
 public:
  enum class Purpose : std::uint8_t { Answering, Preparing };

  StateSource(const Evaluation& job, promql::Order order, Purpose purpose);

  promql::Engine& engine() { return engine_; }
  bool keeps_root() const;
  // Calls `use` with the steps of the whole query, or returns them if they were too many to keep.
  std::optional<promql::Matrix> with_kept_root(absl::FunctionRef<void(KeptSteps&)> use);
  // Behind all that has been evaluated.
  Pieces pieces() const;

 private:
  using Expr = promql::Expr;
  using Grid = promql::Grid;
  using Matrix = promql::Matrix;
  using MakeState = absl::FunctionRef<std::shared_ptr<Derived>(std::vector<KeptSteps::Dependency>)>;

  promql::Selection select(const Expr& selector, Interval span) override;
  std::optional<promql::Rows> summarized(const Expr& selector, const promql::WindowCall& call) override;
  std::optional<Matrix> aggregated(const Expr& expr, double parameter, const Grid& grid) override;
  bool keeps(const Expr& expr) const override { return keeps_steps(expr) || shared_result(expr); }
  Matrix recall(const Expr& expr, const Grid& grid, Compute compute) override;

  bool is_on_grid(const Expr& expr) const { return job_.times.is_range() || job_.query.is_in_subquery(expr); }
  // Ahead of an instant, only panes and the steps of subqueries are of use later.
  bool skips_values(const Expr& expr) const { return only_builds_ && !job_.query.is_in_subquery(expr); }
  bool may_keep(const Expr& expr) const;
  bool shares(std::size_t demand) const;
  // The demand whose result this is, if another query reads it too. A ranking is shared before it is cut to size.
  std::optional<std::size_t> shared_result(const Expr& expr) const;
  bool keeps_steps(const Expr& expr) const;

  const Operand& operand_of(const Expr& selector) const { return job_.operands[job_.query.index_of(selector)]; }
  std::vector<Slot> slots_of(const Expr& selector, Interval span) const;
  Panes::Reader reader_of(std::size_t demand);
  // Null if the plan has none for this call, or they would not pay here.
  Panes* panes_for(std::size_t index, const promql::WindowCall& call);

  std::optional<Matrix> from_shared_ranking(std::size_t demand, double places, const Grid& grid);
  Matrix recall_as(const std::string& text, const Expr& expr, const Grid& grid, Compute compute);
  Matrix recall_instant(const std::string& text, const Expr& expr, const Grid& grid, Compute compute);
  KeptSteps& kept_steps(const std::string& text, const Expr& expr, const Grid& grid);
  // The state under this key for the expression's feeds, which `make` gives the first time.
  Derived& state_of(const Expr& expr, std::string key, MakeState make);
  // As KeptSteps::fill.
  std::optional<Matrix> fill(KeptSteps& kept, const Expr& expr, const Grid& grid, Compute compute);
  // The steps of this grid that the whole request needs.
  Grid whole_grid(const Expr& expr, const Grid& grid) const;
  std::int64_t steps_at_once(const Expr& expr, Millis step) const;

  // A step of the request counts as built if any samples or panes were read for it.
  void note_work() { built_steps_.add(computing_.numbers()); }
  Matrix while_computing(const Grid& steps, Compute compute);

  const Evaluation& job_;
  const promql::Order order_;
  const Planned& planned_;
  const bool only_builds_;
  const bool in_pieces_;
  const Grid grid_;
  std::vector<std::shared_lock<std::shared_timed_mutex>> locks_;
  std::vector<std::shared_ptr<Derived>> in_use_;
  promql::Engine engine_;

  Grid computing_ = grid_;  // The steps of the request that are being computed.
  bool counting_subquery_ = false;
  IntervalSet built_steps_;
  Pieces pieces_;
};

}  // namespace precis::metrics
