#include "metrics/delegated_query.h"

#include <spdlog/spdlog.h>

#include "promql/claim.h"

namespace precis::metrics {
namespace {

// A piece is asked for with this many kept steps on each side. If they come back different, its steps depend on the
// range after all, or old data has changed. It also keeps a piece from being a single step, which VictoriaMetrics
// evaluates by other rules.
constexpr std::int64_t kSeam = 2;
constexpr auto kReachPeriod = std::chrono::minutes(15);
constexpr std::size_t kParsedBytesOfAByte = 8;
constexpr std::int64_t kAuditsInRound = 8;
constexpr std::int64_t kFewestAudited = 64;

}  // namespace

DelegatedQuery::DelegatedQuery(QueryRequest request, Millis lead, const Profile& profile, std::size_t bytes_limit,
                               Meters& meters)
    : Derived(meters, Holding::Steps),
      request_(std::move(request)),
      grid_(request_.times.grid()),
      lead_(lead),
      victoria_(profile.victoria),
      bytes_limit_(bytes_limit),
      meters_(meters),
      steps_(grid_, victoria_ ? DelegatedSteps::Order::ByNameFirst : DelegatedSteps::Order::ByLabels) {
  measure();
}

Pieces DelegatedQuery::refresh(const Upstream& upstream, Times times, const Sighting& sighting, Instant not_before,
                               const Cancellation& cancellation) {
  const Interval wanted = times.grid().numbers();
  acknowledge(sighting);
  drop_unreached(wanted);
  IntervalSet missing = IntervalSet(wanted).without(sealed_);
  if (open_.began >= not_before && (open_.suits_any_end || open_.steps.to == wanted.to)) {
    const Interval unsealed = missing.within({open_.steps.from, kLatest}).hull();
    if (open_.steps.contains(unsealed)) missing.remove(open_.steps);
  }

  const Instant began = Clock::now();
  const auto fetch_part = [&](Interval part) { return fetch(upstream, part, wanted, sighting, cancellation); };
  if (!std::ranges::all_of(missing, fetch_part) || !steps_.knows_annotations(wanted)) {
    missing = IntervalSet(wanted);
    fetch_part(wanted);
  }
  if (missing.empty()) upstream.confirm_query_access(not_before, cancellation);
  if (!missing.empty() && missing.size() < wanted.size()) run_time = Clock::now() - began;
  return {.reused = wanted.size() - missing.size(), .built = missing.size()};
}

http::Response DelegatedQuery::ask(const Upstream& upstream, Interval steps, Extent extent,
                                   const Cancellation& cancellation) const {
  const Interval times = grid_.numbered(steps).times();
  QueryRequest piece{.query = request_.query,
                     .times = {times.from, times.to, grid_.step},
                     .lookback = request_.lookback,
                     .passed = request_.passed};
  // Short pieces would push the long ranges of its other clients out of its cache.
  if (victoria_ && extent == Extent::Part) piece.passed.emplace_back("nocache", "1");
  ++meters_.delegated_queries;
  return upstream.query(piece, cancellation);
}

// Says whether the piece joins what is kept.
bool DelegatedQuery::fetch(const Upstream& upstream, Interval steps, Interval wanted, const Sighting& sighting,
                           const Cancellation& cancellation) {
  const Interval asked = wanted.intersection({steps.from - kSeam, steps.to + kSeam});
  const Instant began = Clock::now();
  const Time now = wall_time();
  const http::Response response =
      ask(upstream, asked, asked == wanted ? Extent::WholeRange : Extent::Part, cancellation);
  if (response.body.start.size() * static_cast<std::size_t>(wanted.size()) / static_cast<std::size_t>(asked.size()) >
      bytes_limit_) {
    fail(ErrorCode::TooLarge, "the upstream's answer is too large to keep within the memory limit");
  }
  const promql::Claim parsed(response.body.start.size(), kParsedBytesOfAByte);
  const QueryReply reply = parse_query_reply(response.body.start);
  steps_.check(reply, asked);
  for (const Interval seam : sealed_.within(asked).without(IntervalSet(steps))) {
    if (steps_.agrees(reply, seam)) continue;
    drop(kAllTime);
    return false;
  }

  steps_.store(reply, asked, steps);
  cors_headers_ = cors_headers_of(response);
  // VictoriaMetrics's own cache keeps a step away from its horizon.
  const Time horizon = victoria_ ? std::min(sighting.sealed_before, now - victoria_->latency_offset) - grid_.step
                                 : sighting.sealed_before;
  sealed_.add(steps.intersection({kEarliest, last_step_before(horizon)}));
  const Interval open = steps.intersection({last_step_before(horizon) + 1, kLatest});
  // It leaves its newest points alone in a range that ends more than a step ahead.
  const bool depends_on_end =
      victoria_ && grid_.step < victoria_->adjusts_steps_below && grid_.numbered(asked).times().to > now + grid_.step;
  if (!open.empty()) open_ = {open, began, !depends_on_end};
  measure();
  return true;
}

void DelegatedQuery::acknowledge(const Sighting& sighting) {
  if (history_epoch_ < sighting.history_epoch) {
    drop(kAllTime);
  } else if (out_of_order_epoch_ < sighting.out_of_order_epoch) {
    drop({last_step_before(newest_ - sighting.profile->config.out_of_order_window - kMinute), kLatest});
  }
  history_epoch_ = std::max(history_epoch_, sighting.history_epoch);
  out_of_order_epoch_ = std::max(out_of_order_epoch_, sighting.out_of_order_epoch);
  newest_ = sighting.newest;
}

// A range slides on, and what no request has reached for a whole period goes.
void DelegatedQuery::drop_unreached(Interval wanted) {
  reached_.add(wanted);
  if (Clock::now() < period_began_ + kReachPeriod) return;
  for (const Interval unreached : IntervalSet(kAllTime).without(std::exchange(reached_, {}))) drop(unreached);
  period_began_ = Clock::now();
}

void DelegatedQuery::drop(Interval steps) {
  steps_.erase(steps);
  sealed_.remove(steps);
  if (open_.steps.overlaps(steps)) open_ = {};
  measure();
}

void DelegatedQuery::prepare(Times times, http::Encoding encoding) {
  steps_.prepare(times.grid().numbers(), encoding);
  measure();
}

Answer DelegatedQuery::answer(Times times, Pieces pieces, http::Encoding encoding) {
  http::BodyWriter body(encoding);
  steps_.write(times.grid().numbers(), body);
  if (pieces.built != 0) measure();
  return {.body = std::move(body).finish(),
          .pieces = pieces,
          .headers = cors_headers_,
          .guarantee = {},
          .is_delegated = true};
}

void DelegatedQuery::audit(const Upstream& upstream, const Cancellation& cancellation) {
  auto lock = cancellation.lock(mutex);
  if (sealed_.empty()) return;
  if (audited_to_ >= sealed_.hull().to) audited_to_ = kEarliest;
  const std::int64_t first = sealed_.within({audited_to_ + 1, kLatest}).hull().from;
  audited_to_ = first + std::max(ceil_div(sealed_.size(), kAuditsInRound), kFewestAudited);
  const IntervalSet audited = sealed_.within({first, audited_to_});
  const Interval asked{std::min(first, audited.hull().to - 1), audited.hull().to};
  lock.unlock();

  const QueryReply reply = parse_query_reply(ask(upstream, asked, Extent::Part, cancellation).body.start);
  lock = cancellation.lock(mutex);
  steps_.check(reply, asked);
  const IntervalSet still_kept = audited.without(audited.without(sealed_));
  const bool holds = std::ranges::all_of(still_kept, [&](Interval part) { return steps_.agrees(reply, part); });
  if (!holds) {
    spdlog::warn("data older than --allowed-lateness has changed under a kept query, whose steps are dropped");
    drop(kAllTime);
    ++meters_.audit_changes;
  }
  ++meters_.audits;
}

}  // namespace precis::metrics
