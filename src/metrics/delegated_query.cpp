#include "metrics/delegated_query.h"

#include <spdlog/spdlog.h>

namespace precis::metrics {
namespace {

// A piece is asked for with this many kept steps on each side. If they come back different, its steps depend on the
// range after all, or old data has changed. It also keeps a piece from being a single step, which VictoriaMetrics
// evaluates by other rules.
constexpr std::int64_t kSeam = 2;
// For more steps, a finer grouping costs more than a second read.
constexpr std::int64_t kMostSharedSteps = 128;
constexpr auto kReachPeriod = std::chrono::minutes(15);
constexpr std::size_t kParsedBytesOfAByte = 8;
constexpr std::int64_t kAuditsInRound = 8;
constexpr std::int64_t kFewestAudited = 64;

}  // namespace

DelegatedQuery::DelegatedQuery(QueryRequest request, Millis lead, std::optional<Sharing> sharing,
                               const Profile& profile, const Settings& settings, Meters& meters)
    : Derived(meters, Holding::Steps),
      request_(std::move(request)),
      grid_(request_.times.grid()),
      lead_(lead),
      victoria_(profile.victoria),
      sharing_(std::move(sharing)),
      settings_(settings),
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
  const Errand errand{upstream, wanted, sighting, not_before, cancellation};
  const auto fetch_part = [&](Interval part) { return fetch(errand, part); };
  if (!std::ranges::all_of(missing, fetch_part) || !steps_.knows_annotations(wanted)) {
    missing = IntervalSet(wanted);
    fetch_part(wanted);
  }
  if (missing.empty()) upstream.confirm_query_access(not_before, cancellation);
  if (!missing.empty() && missing.size() < wanted.size()) run_time = Clock::now() - began;
  return {.reused = wanted.size() - missing.size(), .built = missing.size()};
}

http::Response DelegatedQuery::ask(const Upstream& upstream, const std::string& query, Interval steps, Extent extent,
                                   const Cancellation& cancellation) const {
  const Interval times = grid_.numbered(steps).times();
  QueryRequest piece{.query = query,
                     .times = {times.from, times.to, grid_.step},
                     .lookback = request_.lookback,
                     .passed = request_.passed};
  // Short pieces would push the long ranges of its other clients out of its cache.
  if (victoria_ && extent == Extent::Part) piece.passed.emplace_back("nocache", "1");
  ++meters_.delegated_queries;
  return upstream.query(piece, cancellation);
}

void DelegatedQuery::read(const Errand& errand, const std::string& query, Interval asked, Piece& piece) const {
  const http::Response response = ask(errand.upstream, query, asked, errand.extent_of(asked), errand.cancellation);
  const std::size_t bytes = response.body.start.size();
  // A shared read is not what is kept.
  const auto kept_steps = static_cast<std::size_t>((query == request_.query ? errand.wanted : asked).size());
  if (bytes * kept_steps / static_cast<std::size_t>(asked.size()) > settings_.memory_limit / 4) {
    fail(ErrorCode::TooLarge, "the upstream's answer is too large to keep within the memory limit");
  }
  piece.parsed.emplace(bytes, kParsedBytesOfAByte);
  piece.reply = parse_query_reply(response.body.start);
  piece.cors_headers = cors_headers_of(response);
  Settings::check_series(piece.reply.series.size(), settings_.max_series);
}

void DelegatedQuery::compose(const Errand& errand, Interval asked, Piece& piece) const {
  const auto& [recipe, reads] = *sharing_;
  if (recipe.has_histograms() && !reads->passed_probe) {
    const auto [probe, expected] = promql::metricsql::histogram_probe();
    const Time now = piece.moment.now;
    const QueryReply reply =
        parse_query_reply(errand.upstream.query({.query = probe, .times = {now, now}}, errand.cancellation).body.start);
    if (reply.series.size() != 1 || reply.series[0].points.empty() || reply.series[0].points[0].number() != expected)
      fail(ErrorCode::Unsupported, "this VictoriaMetrics mends a histogram's buckets in another way than precis");
    reads->passed_probe = true;
  }
  const auto made = reads->get(
      {recipe.read(), asked, asked.size() <= kMostSharedSteps, piece.moment, errand.not_before},
      [&](const std::string& query) {
        read(errand, query, asked, piece);
        return std::pair(std::move(piece.reply), std::move(piece.cors_headers));
      },
      errand.cancellation);
  const promql::Grid grid = grid_.numbered(made->steps);
  piece.reply = reply_of(recipe.finish(made->read, made->table, grid.count, piece.layouts), grid, asked);
  piece.cors_headers = made->cors_headers;
  piece.moment = made->moment;
}

DelegatedQuery::Piece DelegatedQuery::compute(const Errand& errand, Interval asked) const {
  Piece piece{{Clock::now(), wall_time(), errand.sighting.sealed_before, errand.sighting.history_epoch}};
  // Only its buckets show whether a histogram's steps may be joined.
  const bool must_compose = sharing_ && sharing_->recipe.has_histograms();
  if (must_compose || (sharing_ && errand.extent_of(asked) == Extent::Part && asked.size() <= kMostSharedSteps)) {
    const Result<void> composed = attempt([&] { compose(errand, asked, piece); });
    if (composed) return piece;
    if (must_compose || composed.error().code == ErrorCode::Cancelled) throw Failure(composed.error());
  }
  read(errand, request_.query, asked, piece);
  return piece;
}

bool DelegatedQuery::joins(const Piece& piece, Interval asked, Interval steps) const {
  const auto is_as_before = [&](const auto& layout) {
    const auto before = layouts_.find(layout.first);
    return before == layouts_.end() || before->second.bounds == layout.second;
  };
  return std::ranges::all_of(piece.layouts, is_as_before) &&
         std::ranges::all_of(sealed_.within(asked).without(IntervalSet(steps)),
                             [&](Interval seam) { return steps_.agrees(piece.reply, seam); });
}

// Says whether the piece joins what is kept. The whole range takes its place if it does not.
bool DelegatedQuery::fetch(const Errand& errand, Interval steps) {
  const Interval asked = errand.wanted.intersection({steps.from - kSeam, steps.to + kSeam});
  Piece piece = compute(errand, asked);
  steps_.check(piece.reply, asked);
  if (!joins(piece, asked, steps)) {
    drop(kAllTime);
    if (steps != errand.wanted) return false;
  }

  steps_.store(piece.reply, asked, steps);
  for (auto& [histogram, bounds] : piece.layouts) {
    Layout& layout = layouts_[histogram];
    layout = {std::move(bounds), layout.seen.hull(steps)};
  }
  cors_headers_ = std::move(piece.cors_headers);
  const auto [began, now, sealed_before, history_epoch] = piece.moment;
  // VictoriaMetrics's own cache keeps a step away from its horizon.
  const Time horizon =
      victoria_ ? std::min(sealed_before, now - victoria_->latency_offset) - grid_.step : sealed_before;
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
  std::erase_if(layouts_, [&](const auto& entry) { return steps.contains(entry.second.seen); });
  if (open_.steps.overlaps(steps)) open_ = {};
  measure();
}

// How far back a step reads is known only to the upstream.
void DelegatedQuery::invalidate(const Change& change) {
  if (sharing_) sharing_->reads->invalidate(change);
  const std::scoped_lock lock(mutex);
  drop({last_step_before(change.times.from) + 1, kLatest});
}

void DelegatedQuery::measure() {
  std::size_t bytes = sizeof *this + (2 * request_.query.size()) + steps_.bytes();
  for (const auto& entry : layouts_)
    bytes += sizeof entry + entry.first.second.bytes().size() + (entry.second.bounds.size() * sizeof(double));
  memory.set(bytes);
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

  const QueryReply reply =
      parse_query_reply(ask(upstream, request_.query, asked, Extent::Part, cancellation).body.start);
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
