#include "metrics/feed.h"

#include <algorithm>

#include "planner/costs.h"

namespace precis::metrics {
namespace {

// Sealed samples this close to the open window stay in memory, since the windows of new steps reach into them.
constexpr Millis kRecentHistory = 15 * kMinute;
// What has just been read stays until the evaluation that asked for it is done.
constexpr auto kTimeToUse = std::chrono::seconds(20);

FeedId next_feed_id() {
  static std::atomic<FeedId> last = 0;
  return ++last;
}

}  // namespace

Feed::Feed(promql::Matchers matchers, RemoteReader& reader, const Settings& settings, Meters& meters)
    : id_(next_feed_id()),
      matchers_(std::move(matchers)),
      reader_(reader),
      settings_(settings),
      meters_(meters),
      sample_memory_(meters, Holding::Samples),
      series_memory_(meters, Holding::Series),
      series_count_(meters.series) {
  measure();
}

promql::Matchers Feed::beyond(promql::Matchers narrower) const {
  std::erase_if(narrower, [&](const promql::Matcher& matcher) { return std::ranges::contains(matchers_, matcher); });
  return narrower;
}

void Feed::add_dependent(std::weak_ptr<Derived> state) {
  const std::scoped_lock lock(registry_mutex_);
  std::erase_if(dependents_, [](const auto& dependent) { return dependent.expired(); });
  dependents_.push_back(std::move(state));
}

void Feed::notify(const Change& change) {
  std::unique_lock lock(registry_mutex_);
  const std::vector<std::weak_ptr<Derived>> dependents = dependents_;
  lock.unlock();
  for (const auto& dependent : dependents) {
    if (const auto state = dependent.lock()) state->invalidate(change);
  }
}

bool Feed::has_seen(const Sighting& sighting) const {
  return history_epoch_ >= sighting.history_epoch && out_of_order_epoch_ >= sighting.out_of_order_epoch;
}

// The samples stay, so that the next read can tell which of them really changed.
void Feed::acknowledge(const Sighting& sighting, const Cancellation& cancellation) {
  if (!has_seen(sighting)) {
    const bool anything = history_epoch_ < sighting.history_epoch;
    const Time from = anything ? kEarliest : newest_ - sighting.profile->config.out_of_order_window - kMinute;
    const auto lock = cancellation.lock(data_mutex_);
    for (const Interval lost : coverage_.uncover(from)) notify({id_, lost});
    history_epoch_ = std::max(history_epoch_, sighting.history_epoch);
    out_of_order_epoch_ = std::max(out_of_order_epoch_, sighting.out_of_order_epoch);
  }
  newest_ = sighting.newest;
}

Instant Feed::refresh(Interval span, Instant not_before, const Sighting& sighting, const Cancellation& cancellation) {
  used_at = Clock::now();
  if (const auto shared = lock(); has_seen(sighting) && coverage_.doubtful(span, not_before).empty()) {
    return coverage_.as_of(span);
  }
  const auto turn = cancellation.lock(changing_);
  acknowledge(sighting, cancellation);
  for (Interval doubtful : coverage_.doubtful(span, not_before)) {
    // Reading on past the newest sample costs little, and serves the next steps for as long as the read is fresh.
    if (doubtful.to >= sighting.sealed_before && doubtful.to == span.to) {
      doubtful.to = settings_.allowed_lateness ? std::max(span.to, sighting.newest) + settings_.max_staleness : kLatest;
    }
    if (follows_into(doubtful) && read_tail(doubtful, sighting, cancellation)) {
      doubtful.to = std::min(doubtful.to, coverage_.followed().from - 1);
      for (const Interval earlier : coverage_.doubtful(doubtful, not_before))
        read_plainly(earlier, sighting, cancellation);
    } else {
      read_plainly(doubtful, sighting, cancellation);
    }
  }
  return coverage_.as_of(span);
}

bool Feed::follows_into(Interval doubtful) const {
  const Interval followed = coverage_.followed();
  return followed.overlaps(doubtful) && doubtful.to >= followed.to && followed.to == coverage_.held().hull().to;
}

bool Feed::read_tail(Interval doubtful, const Sighting& sighting, const Cancellation& cancellation) {
  const Interval window{coverage_.followed().from, doubtful.to};
  if (window == coverage_.followed() && settled_appends_ && settled_appends_ == sighting.settled_appends) {
    const auto lock = cancellation.lock(data_mutex_);
    coverage_.confirm(window, sighting.began, sighting.sealed_before);
    return true;
  }
  // After a long pause, catching up would fetch more than is asked for.
  const bool lapsed =
      std::ranges::none_of(table_.order(), [&](Slot slot) { return table_[slot].data.last_time() >= doubtful.from; });
  if (lapsed) return false;
  const Instant began = Clock::now();
  auto fetched =
      tail_reader_.read(matchers_, window, table_, volume(), reader_, sighting.profile->config, cancellation);
  if (!fetched) return false;
  ++meters_.tail_reads;
  apply(window, *std::move(fetched), began, sighting, cancellation);
  return true;
}

void Feed::read_plainly(Interval span, const Sighting& sighting, const Cancellation& cancellation) {
  // Open samples just before the followed span join it, or else each refresh would have to read them all again.
  const Interval followed = coverage_.followed();
  if (!followed.empty() && span.to + 1 == followed.from && span.to >= sighting.sealed_before) span.to = followed.to;
  // No chunk crosses a block's boundary, and sending whole chunks costs the upstream half of what trimming one does.
  const Millis block = 2 * sighting.profile->append_window;
  const Interval lead{floor_div(span.from, block) * block, span.from};
  if (!settings_.allowed_lateness && span.to == kLatest && sighting.newest - span.from > block / 4 &&
      coverage_.held().contains(lead)) {
    span.from = lead.from;
  }

  const Instant began = Clock::now();
  const ReadQuery query{matchers_, span};
  std::vector<Fetched> fetched;
  std::vector<bool> returned(table_.slot_count());
  for (ReadSeries& series : reader_.read({&query, 1}, sighting.profile->config, cancellation)) {
    const std::optional<Slot> slot = table_.find(series.labels);
    if (slot) returned[*slot] = true;
    fetched.push_back({slot, std::move(series.labels), span, std::move(series.chunks)});
  }
  for (const Slot slot : table_.order()) {
    if (!returned[slot] && table_[slot].seen.overlaps(span)) fetched.push_back({slot, {}, span});
  }
  hold(span, Clock::now() + kTimeToUse);
  apply(span, std::move(fetched), began, sighting, cancellation);
}

void Feed::apply(Interval span, std::vector<Fetched> fetched, Instant began, const Sighting& sighting,
                 const Cancellation& cancellation) {
  // An external label that was added since the sighting would make every series look new.
  const auto is_new = [](const Fetched& series) { return !series.slot && !series.chunks.empty(); };
  if (std::ranges::any_of(fetched, is_new) &&
      config_has_changed(reader_.upstream(), sighting.profile->config, cancellation)) {
    fail(ErrorCode::Unavailable, "the upstream's configuration changed during a read");
  }

  const auto lock = cancellation.lock(data_mutex_);
  const Result<void> applied = attempt([&] {
    std::vector<SeriesChange> changes;
    Interval changed;
    // What was not in memory is new to the feed, or sealed; either way no derived state needs to hear of it.
    const Interval compared = coverage_.held().within(span).hull();
    for (std::size_t index = 0; index < fetched.size(); ++index) {
      Fetched& series = fetched[index];
      const Fetched& upcoming = fetched[std::min(index + 4, fetched.size() - 1)];
      if (upcoming.slot) table_[*upcoming.slot].data.prefetch_index(upcoming.span);
      if (is_new(series)) {
        if (table_.find(series.labels)) fail(ErrorCode::Corrupt, "a remote read holds one series twice");
        series.slot = table_.add(std::move(series.labels));
      }
      if (!series.slot) continue;
      StoredSeries& stored = table_[*series.slot];
      const Interval times = stored.data.replace(series.span, std::move(series.chunks));
      stored.seen = stored.seen.hull(times);
      if (stored.data.last_time() >= sighting.newest - kRecentHistory) stored.data.open_tail();
      if (!times.overlaps(compared)) continue;
      changes.push_back({*series.slot, times.intersection(compared)});
      changed = changed.hull(changes.back().times);
    }
    if (!changes.empty()) notify({id_, changed, changes});
  });
  table_.sort();
  if (!applied) {
    drop(kAllTime);
    throw Failure(applied.error());
  }
  coverage_.confirm(span, began, sighting.sealed_before);
  if (span.contains(coverage_.followed())) settled_appends_ = sighting.settled_appends;
  volume_.emplace();
  measure();
}

void Feed::load(Interval span, const Sighting& sighting, const Cancellation& cancellation) {
  const auto turn = cancellation.lock(changing_);
  acknowledge(sighting, cancellation);
  // The edge of a sliding window will want the next hour too.
  IntervalSet missing = coverage_.sealed().within({span.to, span.to + kHour});
  missing.add(span);
  for (const Interval part : missing.without(coverage_.held())) read_plainly(part, sighting, cancellation);
}

Feed::Outlook Feed::outlook(Interval span, Instant not_before, planner::Volume assumed,
                            const planner::OperationCosts& costs) const {
  const auto shared = lock();
  const IntervalSet doubtful = coverage_.doubtful(span, not_before);
  Outlook found{.volume = volume_.value_or(assumed),
                .knows_start = coverage_.known().contains({span.from, span.from}),
                .current = doubtful.empty()};
  for (const Interval part : doubtful) {
    found.refresh_cost += coverage_.followed().contains(part)
                              ? planner::tail_read_cost(found.volume, found.volume.interval, 0, costs)
                              : planner::read_cost(found.volume, part.size(), costs);
  }
  return found;
}

std::optional<planner::Volume> Feed::measured_volume() const {
  const auto shared = lock();
  return volume_;
}

void Feed::require(Interval span) {
  if (!coverage_.held().contains(span)) throw NotInMemory{this, span};
  if (span.overlaps(history())) history_used_at = Clock::now();
}

void Feed::want(Interval span, Instant until) {
  const std::scoped_lock lock(registry_mutex_);
  wanted_.add(span, until);
}

void Feed::hold(Interval span, Instant until) {
  const std::scoped_lock lock(registry_mutex_);
  held_.add(span, until);
}

bool Feed::sweep() {
  const std::unique_lock turn(changing_, std::try_to_lock);
  if (!turn) return true;
  const auto lock = Cancellation::lock_soon(data_mutex_);
  if (!lock) return true;
  std::unique_lock registry(registry_mutex_);
  IntervalSet wanted = wanted_.live();
  const IntervalSet held = held_.live();
  registry.unlock();
  if (wanted.overlaps(coverage_.followed())) wanted.add({wanted.within(coverage_.followed()).hull().from, kLatest});
  // Trimming costs a chunk for each series, so a sliding range is let grow a little first.
  for (const Interval unwanted : coverage_.known().without(wanted)) {
    if (unwanted.size() > kRecentHistory || !wanted.overlaps({unwanted.from - 1, unwanted.to + 1})) drop(unwanted);
  }
  for (const Interval unheld : coverage_.held().within(history()).without(held)) {
    if (unheld.size() > kRecentHistory) release(unheld);
  }
  return !wanted.empty();
}

void Feed::release_history() {
  const std::unique_lock turn(changing_, std::try_to_lock);
  if (!turn) return;
  const auto lock = Cancellation::lock_soon(data_mutex_);
  if (!lock) return;
  release(history());
}

void Feed::release(Interval span) {
  for (const Interval part : coverage_.sealed().within(span)) {
    coverage_.release(part);
    for (const Slot slot : table_.order()) table_[slot].data.erase(part);
  }
  measure();
}

void Feed::forget(Interval span) {
  const std::scoped_lock lock(changing_, data_mutex_);
  drop(span);
}

void Feed::drop(Interval span) {
  coverage_.forget(span);
  notify({id_, span});
  table_.remove_unseen_in(coverage_.known());
  tail_reader_.forget_listing();
  for (const Slot slot : table_.order()) table_[slot].data.erase(span);
  measure();
}

Interval Feed::history() const { return {kEarliest, coverage_.sealed().hull().to - kRecentHistory}; }

bool Feed::holds_history() const {
  const auto shared = lock();
  return coverage_.held().overlaps(history());
}

void Feed::measure() {
  constexpr std::size_t kFixedBytes = 2048;
  const SeriesTable::Size size = table_.size();
  sample_memory_.set(size.sample_bytes);
  series_memory_.set(size.other_bytes + sizeof(Feed) + kFixedBytes);
  series_count_.set(table_.order().size());
  if (!volume_) return;
  volume_ = size.volume;
  const auto span = static_cast<double>(coverage_.held().within({kEarliest, newest_}).size());
  const double samples = size.volume.series * size.volume.samples_in(span);
  if (samples > 0)
    volume_->sample_bytes = std::min(static_cast<double>(size.sample_bytes) / samples, double{sizeof(Sample)});
}

}  // namespace precis::metrics
