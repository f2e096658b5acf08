#include "metrics/delegator.h"

#include <fmt/format.h>

#include "metrics/backoff.h"
#include "metrics/victoria.h"

namespace precis::metrics {
namespace {

constexpr auto kDelegatedRunLimit = std::chrono::minutes(2);

// The steps of the upstream's answer. Fails where those of a piece would not be the same.
Times steps_of(const QueryRequest& request, const Profile& profile) {
  if (request.times.grid().count < 2) fail(ErrorCode::Unsupported, "a single step is not worth keeping");
  if (!profile.victoria) {
    if (profile.aligns_ranges && request.times.grid().phase() != 0) {
      fail(ErrorCode::Unsupported, "the upstream moves a range that is not aligned to its step");
    }
    return request.times;
  }
  const Times times = victoria_steps(request.times, profile);
  if (times.start > wall_time() - profile.victoria->latency_offset - kMinute) {
    fail(ErrorCode::Unsupported, "VictoriaMetrics holds its newest points back");
  }
  return times;
}

// A range only grows at its end, so that it covers the next request wherever that one ends. One that follows the
// clock does not pass it.
Times expected_times(Times last, Millis advance, Millis until_due) {
  const Time ahead = wall_time() + std::min(until_due + (kSecond / 2), last.step);
  const Time end = last.grid().times().to +
                   (std::min<Millis>(ceil_div(advance, last.step), last.grid().numbers().size()) * last.step);
  return {last.start, std::max(last.end, last.end < ahead ? std::min(end, ahead) : end), last.step};
}

// Fails for a histogram's quantile that precis cannot finish itself.
std::optional<promql::metricsql::Recipe> recipe_of(const QueryRequest& request, const Profile& profile) {
  using promql::metricsql::Recipe;
  if (!profile.victoria) return std::nullopt;
  const promql::metricsql::Node query = value_or_fail(promql::metricsql::parse(request.query));
  const bool is_rounded = std::ranges::contains(request.passed, "round_digits", &http::Form::value_type::first);
  const auto dots = profile.victoria->exports_what_it_queries ? Recipe::Dots::MatchAnything : Recipe::Dots::Unknown;
  std::optional<Recipe> recipe = is_rounded ? std::nullopt : Recipe::of(query, request.times.step, dots);
  if (!recipe && calls_histogram_quantile(query))
    fail(ErrorCode::Unsupported, "the steps of this histogram_quantile() may depend on the whole range");
  return recipe;
}

}  // namespace

Answer Delegator::answer(const std::shared_ptr<Tenant>& tenant, QueryRequest request, Instant not_before,
                         const Cancellation& cancellation) {
  const Instant arrived = Clock::now();
  const std::shared_ptr<const Sighting> sighting = tenant->watch.look(not_before, cancellation);
  const Profile& profile = *sighting->profile;
  const Millis lead = value_or_fail(promql::stitchable_lead(request.query, request.times.step, profile.evaluator));
  request.times = steps_of(request, profile);

  const promql::Grid grid = request.times.grid();
  const std::string setting = fmt::format("{} {} {} {} {}", sighting->profile_epoch, grid.step, grid.phase(),
                                          request.lookback, http::encode_form(request.passed));
  std::optional<DelegatedQuery::Sharing> sharing;
  if (auto recipe = recipe_of(request, profile)) {
    const auto reads = tenant->derived.find_or_make(
        fmt::format("reads {} {}", setting, recipe->read().family()), 0, {},
        [&]() -> std::shared_ptr<Derived> { return std::make_shared<DelegatedReads>(grid, meters_); });
    sharing.emplace(*std::move(recipe), std::static_pointer_cast<DelegatedReads>(reads));
  }
  // A change of buckets may lie in one length of range and not in another, so a zoom gets steps of its own.
  const std::size_t zoom = sharing && sharing->recipe.has_histograms() ? (grid.count + 4) / 8 : 0;
  const auto query = std::static_pointer_cast<DelegatedQuery>(tenant->derived.find_or_make(
      fmt::format("delegated {} {} {}", setting, zoom, request.query), 0, {}, [&]() -> std::shared_ptr<Derived> {
        return std::make_shared<DelegatedQuery>(request, lead, std::move(sharing), profile, settings_, meters_);
      }));
  const auto lock = cancellation.lock(query->mutex);
  if (arrived < query->paused_until) throw Failure(query->failure);
  const Result<Pieces> pieces =
      attempt([&] { return query->refresh(tenant->upstream, request.times, *sighting, not_before, cancellation); });
  if (!pieces) {
    // The look has just succeeded, so it is this query that the upstream cannot answer. Forwarding asks it once more.
    const auto& [code, cause] = pieces.error();
    note_failure(*query, {code == ErrorCode::Unavailable ? ErrorCode::Unsupported : code, cause});
    throw Failure(pieces.error());
  }
  query->failures = 0;
  if (!request.is_alert && !request.is_check && query->rhythm.arrive(arrived, request.times.end)) {
    expect_again(tenant, query, request);
  }
  if (!sighting->is_watched && pieces->reused > 0) audit_if_due(tenant, query);
  return query->answer(request.times, *pieces, request.encoding);
}

void Delegator::expect_again(const std::shared_ptr<Tenant>& tenant, const std::shared_ptr<DelegatedQuery>& query,
                             const QueryRequest& request) {
  const std::optional<Millis> period = query->rhythm.period(settings_.max_staleness / 3);
  if (!period || settings_.max_staleness == 0) return;
  const Instant due = *query->rhythm.last() + clock_span(*period);
  const ReadAhead ahead =
      read_ahead(due, std::max(query->run_time, backlog_.load()), clock_span(settings_.max_staleness));
  scheduler_.at(ahead.start, [this, due, ahead, times = request.times, encoding = request.encoding,
                              advance = query->rhythm.advance_after(*period), weak_tenant = std::weak_ptr(tenant),
                              weak_query = std::weak_ptr(query)](const Cancellation& stopping) {
    const std::shared_ptr<Tenant> owner = weak_tenant.lock();
    const std::shared_ptr<DelegatedQuery> expected = weak_query.lock();
    if (!owner || !expected || Clock::now() > due) return;
    ++meters_.background_runs;
    const Cancellation cancellation = stopping.within(kDelegatedRunLimit);
    const std::shared_ptr<const Sighting> sighting = owner->watch.look(ahead.not_before, cancellation);
    const Times next = expected_times(times, advance, millis(due - Clock::now()));
    const auto lock = cancellation.lock(expected->mutex);
    expected->refresh(owner->upstream, next, *sighting, ahead.not_before, cancellation);
    expected->prepare(next, encoding);
    backlog_ = std::max(Clock::now() - ahead.start, backlog_.load() * 31 / 32);
    store_.enforce_limit();
  });
}

void Delegator::audit_if_due(const std::shared_ptr<Tenant>& tenant, const std::shared_ptr<DelegatedQuery>& query) {
  if (Clock::now() < query->audit_due) return;
  query->audit_due = Clock::now() + clock_span(std::clamp(settings_.allowed_lateness.value_or(0), kSecond, kMinute));
  scheduler_.at(Clock::now(),
                [weak_tenant = std::weak_ptr(tenant), weak_query = std::weak_ptr(query)](const Cancellation& stopping) {
                  const std::shared_ptr<Tenant> owner = weak_tenant.lock();
                  if (const auto audited = weak_query.lock(); owner && audited)
                    audited->audit(owner->upstream, stopping.within(kDelegatedRunLimit));
                });
}

}  // namespace precis::metrics
