#include "standalone/service.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <ranges>

#include "base/archive.h"
#include "metrics/evaluation.h"
#include "promql/inputs.h"
#include "promql/memory_budget.h"
#include "promql/own_verdict.h"
#include "standalone/fixed_plan.h"
#include "standalone/journal.h"

namespace precis::standalone {
namespace {

using metrics::Answer;

// As in Prometheus.
constexpr Millis kDefaultLateness = kHour;
constexpr auto kCacheLife = std::chrono::minutes(15);
// The series that it has need the rest of the memory to grow in.
constexpr double kShareForNewSeries = 0.75;

}  // namespace

class Service::State {
 public:
  explicit State(metrics::Settings settings)
      : settings_(std::move(settings)),
        lateness_(settings_.allowed_lateness.value_or(kDefaultLateness)),
        journal_(Path(settings_.data_folder) / "metrics") {
    const promql::MemoryBudget::Overdraft overdraft;
    journal_.read([&](ArchiveReader& archive) { archive(saved_plans_, receiver_); },
                  [&](const metrics::WriteRequest& request, const Admission& admission) {
                    receiver_.take(metrics::WriteBatch(request), admission);
                  });
  }

  void adopt(planner::Workload workload, Unplanned unplanned) {
    auto next = std::make_shared<const FixedPlan>(std::move(workload), plan() ? plan()->parts() : saved_plans_,
                                                  lateness_, settings_.memory_limit);
    const std::scoped_lock turn(writing_);
    const std::string loss = receiver_.loss_under(next->retentions());
    if (!loss.empty() && unplanned == Unplanned::Refuse) {
      fail(ErrorCode::Unsupported,
           "this workload has no use for " + loss +
               ", of which there is no other copy. To drop them, start once with --drop-unplanned");
    }
    if (!loss.empty()) spdlog::warn("dropping {}, as --drop-unplanned allows", loss);
    change([&] {
      receiver_.retain(next->retentions());
      derived_.sweep({});
      plan_ = std::move(next);
    });
    // The requests in the log were taken under the old plan.
    journal_.close();
    try_checkpoint();
  }

  metrics::Receipt write(const metrics::WriteRequest& request) {
    const metrics::WriteBatch batch(request);
    std::unique_lock turn(writing_);
    if (!journal_.can_append()) checkpoint();
    if (room(1) == 0) fail(ErrorCode::Unavailable, "what the workload keeps has outgrown --memory-limit");
    const Admission admission{wall_time(), lateness_, room(kShareForNewSeries) / Inbox::kNewSeriesBytes};
    const Journal::Promise promise = journal_.append(request, admission);
    metrics::Receipt receipt;
    const promql::MemoryBudget::Overdraft overdraft;
    change([&] { receipt = receiver_.take(batch, admission); });
    if (journal_.is_long()) try_checkpoint();
    turn.unlock();
    promise.keep();
    receipt.count_in(meters);
    return receipt;
  }

  Answer answer(const metrics::QueryRequest& request, const Cancellation& cancellation) {
    const metrics::CompiledQuery query(request.query, request.times.is_range(), sighting_.profile, request.setting());
    const auto reading = read(cancellation);
    const std::shared_ptr<const FixedPlan> plan = plan_;
    const auto evaluate = [&](const metrics::Planned& planned) {
      return settle(query, planned, *plan, request, cancellation);
    };
    const std::shared_ptr<const metrics::Planned> declared = plan->declared(query, request);
    if (!declared) return evaluate(*plan->borrowed(query, request.times));
    Result<Answer> answer = attempt([&] { return evaluate(*declared); });
    // Where the data breaks a sketch's bound, the exact answer still meets the target.
    if (!answer && declared->plan.guarantee) {
      if (Result<Answer> exact = attempt([&] { return evaluate(*plan->borrowed(query, request.times)); }))
        answer = exact;
    }
    return value_or_fail(std::move(answer));
  }

  std::vector<promql::Labels> series(const std::vector<promql::Matchers>& selectors, Interval span,
                                     const Cancellation& cancellation) {
    const auto reading = read(cancellation);
    std::vector<promql::Labels> found;
    for (const auto& [selector, inbox] : receiver_.inboxes()) {
      for (const promql::Matchers& matchers : selectors) {
        for (const metrics::Slot slot : inbox->table().select(matchers, span))
          found.push_back(inbox->table()[slot].labels);
      }
    }
    std::ranges::sort(found);
    found.erase(std::ranges::unique(found).begin(), found.end());
    return found;
  }

  // The bytes that are free of this share of the limit, once cached state that is old or in the way has gone.
  std::uint64_t room(double share) {
    const auto allowed = static_cast<std::uint64_t>(share * static_cast<double>(settings_.memory_limit));
    const auto free = [&] { return allowed - std::min<std::uint64_t>(allowed, meters.total_bytes()); };
    if (free() == 0) {
      derived_.sweep({});
      change([&] {
        for (const auto& [selector, inbox] : receiver_.inboxes()) inbox->drop_empty_panes();
      });
    } else if (const Instant now = Clock::now(); now > swept_at_.load() + std::chrono::minutes(1)) {
      derived_.sweep(kCacheLife);
      swept_at_ = now;
    }
    return free();
  }

  std::shared_ptr<const FixedPlan> plan() const { return plan_; }

  metrics::Meters meters;

 private:
  // Readers and the writer all pass the turnstile, so that neither starves the other.
  template <class Change>
  void change(Change apply) {
    const std::scoped_lock turn(turnstile_);
    const std::scoped_lock alone(gate_);
    apply();
  }

  std::shared_lock<std::shared_timed_mutex> read(const Cancellation& cancellation) {
    const auto turn = cancellation.lock(turnstile_);
    for (const auto& [selector, inbox] : receiver_.inboxes()) {
      if (inbox->table().is_sorted()) continue;
      const std::scoped_lock alone(gate_);
      inbox->sort();
    }
    return std::shared_lock(gate_);
  }

  // `writing_` is held, so nothing changes but the order of series, which is not saved.
  void checkpoint() {
    journal_.checkpoint([&](ArchiveWriter& archive) { archive(plan()->parts(), receiver_); });
  }

  void try_checkpoint() {
    const Result<void> done = attempt([&] { checkpoint(); });
    if (done) return;
    spdlog::warn("no checkpoint: {}", done.error().message);
    ++meters.disk_failures;
  }

  // Prometheus's own last bits where the kept samples tell them, and otherwise precis's.
  Answer settle(const metrics::CompiledQuery& query, const metrics::Planned& planned, const FixedPlan& plan,
                const metrics::QueryRequest& request, const Cancellation& cancellation) {
    const metrics::Times times = request.times;
    std::vector<metrics::Operand> operands;
    const auto inputs = promql::inputs_of(query.expr, {times.start, times.end}, query.profile->dialect);
    for (const auto [input, way] : std::views::zip(inputs, planned.reads)) {
      const std::shared_ptr<Inbox>& inbox = receiver_.inboxes().at(way.key);
      operands.push_back({inbox, input.at(times.grid().times()), inbox->volume()});
    }
    std::atomic order = promql::Order::Fastest;
    const metrics::Evaluation evaluation{
        query, planned,           times,     std::move(operands), derived_, Clock::now() + kCacheLife,
        order, plan.deployment(), sighting_, settings_,           meters,   cancellation};
    Result<Answer> answer = attempt([&] { return evaluation.answer(request.encoding); });
    if (answer || (answer.error().code != ErrorCode::Undecided && answer.error().code != ErrorCode::Unsupported)) {
      return value_or_fail(std::move(answer));
    }
    const promql::OwnVerdict verdict;
    return evaluation.answer(request.encoding);
  }

  const metrics::Settings settings_;
  const Millis lateness_;
  promql::MemoryBudget budget_{settings_.memory_limit, meters.bytes};
  const metrics::Sighting sighting_{.began = {}, .profile = std::make_shared<const metrics::Profile>()};
  metrics::DerivedStore derived_;
  std::atomic<Instant> swept_at_;

  std::mutex writing_;  // Keeps the journal and the receiver in one order.
  PastPlans saved_plans_;
  Journal journal_;

  std::timed_mutex turnstile_;
  std::shared_timed_mutex gate_;
  Receiver receiver_{derived_, meters};
  std::atomic<std::shared_ptr<const FixedPlan>> plan_;
};

Service::Service(metrics::Settings settings) : state_(std::make_unique<State>(std::move(settings))) {}

Service::~Service() = default;

Result<Answer> Service::answer(const http::Headers& /*identity*/, const metrics::QueryRequest& request,
                               const Cancellation& cancellation) {
  const auto evaluate = [&] { return state_->answer(request, cancellation); };
  Result<Answer> answer = attempt(evaluate);
  if (!answer && promql::MemoryBudget::is_shortage(answer.error())) {
    state_->room(0);
    answer = attempt(evaluate);
  }
  state_->room(1);
  return answer;
}

Result<metrics::Receipt> Service::write(const http::Headers& identity, const metrics::WriteRequest& request) {
  return attempt([&] {
    if (!identity.get("x-scope-orgid").empty()) {
      fail(ErrorCode::InvalidArgument,
           "with no upstream, precis has no tenants to keep apart by X-Scope-OrgID; run one for each");
    }
    return state_->write(request);
  });
}

void Service::adopt(planner::Workload workload, Unplanned unplanned) { state_->adopt(std::move(workload), unplanned); }

void Service::forget(const http::Headers& /*identity*/, Interval /*span*/) {
  fail(ErrorCode::Unsupported, "with no upstream, what precis forgets could not be read again");
}

std::vector<promql::Labels> Service::series(const std::vector<std::string>& selectors, Interval span,
                                            const Cancellation& cancellation) {
  std::vector<promql::Matchers> parsed(selectors.empty() ? 1 : 0);
  for (const std::string& selector : selectors) parsed.push_back(metrics::parse_selector(selector, {}));
  return state_->series(parsed, span, cancellation);
}

std::string Service::plan_json(const http::Headers& /*identity*/) { return state_->plan()->report(); }

const metrics::Meters& Service::meters() const { return state_->meters; }

}  // namespace precis::standalone
