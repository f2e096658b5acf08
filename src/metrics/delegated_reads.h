#pragma once

#include <absl/functional/function_ref.h>

#include <list>
#include <mutex>

#include "base/cancellation.h"
#include "http/message.h"
#include "metrics/derived.h"
#include "metrics/query_reply.h"
#include "promql/grid.h"
#include "promql/metricsql_recipe.h"

namespace precis::metrics {

// When a piece of a range was asked for.
struct Moment {
  Instant began;
  Time now = 0;
  Time sealed_before = 0;
  std::uint64_t history_epoch = 0;
};

// One identity's latest reads of one family on one grid. VictoriaMetrics unpacks a whole block of each series to
// compute a single step, so the panels of a dashboard that sum one rate in several ways share one read of it.
class DelegatedReads final : public Derived {
 public:
  struct Made {
    promql::metricsql::Read read;
    Interval steps;
    Moment moment;
    promql::metricsql::Table table;
    http::Headers cors_headers;
  };
  struct Wish {
    const promql::metricsql::Read& read;
    Interval steps;
    bool is_short;  // Then it costs little to group it by the labels of other queries too.
    Moment moment;
    Instant not_before;
  };
  // Has the upstream compute a query for the wish's steps.
  using Ask = absl::FunctionRef<std::pair<QueryReply, http::Headers>(const std::string& query)>;

  DelegatedReads(promql::Grid grid, Meters& meters) : Derived(meters, Holding::Steps), grid_(grid) {}

  // A read from which the wished one can be had. It may begin at an earlier step.
  std::shared_ptr<const Made> get(const Wish& wish, Ask ask, const Cancellation& cancellation);

  void invalidate(const Change& change) override;

  // The upstream is known to take a histogram's quantile as precis does.
  std::atomic<bool> passed_probe = false;

 private:
  // The reads with one set of filters.
  struct Slot {
    explicit Slot(promql::metricsql::Read first) : read(std::move(first)) {}

    std::timed_mutex reading;
    promql::metricsql::Read read;  // With the labels of all that have asked.
    bool is_too_fine = false;
    std::shared_ptr<const Made> last;
    std::size_t bytes = 0;
  };

  // These three need the lock.
  std::shared_ptr<Slot> note(const promql::metricsql::Read& read);
  std::shared_ptr<const Made> find(const Wish& wish) const;
  void measure();

  const promql::Grid grid_;
  std::mutex mutex_;
  std::list<std::shared_ptr<Slot>> slots_;  // The latest first.
  Instant forgotten_at_;
};

// The `wanted` steps of a table on this grid, as the upstream would write them.
QueryReply reply_of(const promql::metricsql::Table& table, const promql::Grid& grid, Interval wanted);

}  // namespace precis::metrics
