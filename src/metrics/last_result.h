#pragma once

#include <mutex>
#include <optional>

#include "metrics/derived.h"
#include "promql/engine.h"

namespace precis::metrics {

// The value of one expression at the time for which it was last asked, for the other queries that ask at that time.
class LastResult final : public Derived {
 public:
  explicit LastResult(Meters& meters) : Derived(meters, Holding::Steps) {}

  // Both need this lock. Whoever holds it computes the value for all who wait.
  std::timed_mutex mutex;

  // `root` is the id of the expression in the caller's query.
  std::optional<promql::Matrix> find(Time time, std::size_t root) const;
  void store(Time time, const promql::Matrix& result, std::size_t root);

  void invalidate(const Change& change) override;

 private:
  std::optional<Time> time_;
  std::vector<promql::Labels> labels_;
  std::vector<promql::Value> values_;
  promql::Slack slack_ = promql::Slack::None;
  std::vector<promql::Note> notes_;
};

}  // namespace precis::metrics
