#include "metrics/feed.h"

#include <algorithm>
#include <ranges>

#include "base/archive.h"
#include "planner/costs.h"

namespace precis::metrics {
namespace {

// Sealed samples this close to the open window stay in memory, since the windows of new steps reach into them.
constexpr Millis kRecentHistory = 15 * kMinute;
// What has just been read stays until the evaluation that asked for it is done.
constexpr auto kTimeToUse = std::chrono::seconds(20);

// A sender waits this long for a read that is under way.
constexpr auto kPushPatience = std::chrono::seconds(2);

// Only the series with samples in the window are read again, and those that have ended each by itself.
double reread_cost(const SeriesTable& table, planner::Volume volume, Interval window, Time newest,
                   const planner::OperationCosts& costs) {
  constexpr std::size_t kSeriesSampled = 64;
  const std::size_t stride = (table.order().size() / kSeriesSampled) + 1;
  std::size_t present = 0;
  std::size_t lagging = 0;
  for (const Slot slot : table.order() | std::views::stride(stride)) {
    const Time last = table[slot].data.last_time();
    present += last >= window.from ? stride : 0;
    lagging += last >= window.from && last < newest - kRecentHistory ? stride : 0;
  }
  volume.series = static_cast<double>(present);
  return std::min(planner::tail_read_cost(volume, volume.interval, lagging, costs),
                  planner::read_cost(volume, std::max<Millis>(newest - window.from, 1), costs));
}

}  // namespace

Feed::Feed(promql::Matchers matchers, RemoteReader& reader, const Settings& settings, Meters& meters)
    : SeriesStore(std::move(matchers), meters), reader_(reader), settings_(settings) {}

bool Feed::has_seen(const Sighting& sighting) const {
  return history_epoch_ >= sighting.history_epoch && out_of_order_epoch_ >= sighting.out_of_order_epoch;
}

// The samples stay, so that the next read can tell which of them really changed.
void Feed::acknowledge(const Sighting& sighting, const Cancellation& cancellation) {
  if (!has_seen(sighting)) {
    const bool anything = history_epoch_ < sighting.history_epoch;
    const Time from = anything ? kEarliest : newest_ - sighting.profile->config.out_of_order_window - kMinute;
    const auto lock = cancellation.lock(data_mutex_);
    for (const Interval lost : coverage_.uncover(from)) notify({id(), lost});
    history_epoch_ = std::max(history_epoch_, sighting.history_epoch);
    out_of_order_epoch_ = std::max(out_of_order_epoch_, sighting.out_of_order_epoch);
  }
  newest_ = sighting.newest;
}

Instant Feed::refresh(Interval span, Instant not_before, Pushes pushes, const Sighting& sighting,
                      const Cancellation& cancellation) {
  used_at = Clock::now();
  if (const auto shared = lock(); has_seen(sighting) && coverage_.doubtful(span, not_before).empty()) {
    return coverage_.as_of(span);
  }
  const auto turn = cancellation.lock(changing_);
  acknowledge(sighting, cancellation);
  if (pushes == Pushes::Trust) {
    if (const std::optional<Instant> as_of = pushed_as_of(span, not_before, sighting)) return *as_of;
  }
  for (Interval doubtful : coverage_.doubtful(span, not_before)) {
    // Reading on past the newest sample costs little, and serves the next steps for as long as the read is fresh.
    if (doubtful.to >= sighting.sealed_before && doubtful.to == span.to) {
      doubtful.to = settings_.allowed_lateness && !pushes_.is_live()
                        ? std::max(span.to, sighting.newest) + settings_.max_staleness
                        : kLatest;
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

void Feed::extend(const WriteBatch& batch) {
  if (!PushStream::concerns(batch, matchers())) return;
  const Cancellation patience = Cancellation().within(kPushPatience);
  const Result<void> extended = attempt([&] {
    const auto turn = patience.lock(changing_);
    const auto lock = patience.lock(data_mutex_);
    const std::vector<SeriesChange> changes = pushes_.extend(table_, matchers(), coverage_.followed(), batch);
    if (!changes.empty()) notify({id(), hull_of(changes), changes});
  });
  if (!extended) pushes_.doubt();
}

// Pushes seal nothing, so the next read still checks all that they brought.
std::optional<Instant> Feed::pushed_as_of(Interval span, Instant not_before, const Sighting& sighting) {
  const Interval followed = coverage_.followed();
  if (!pushes_.is_live() || !followed.contains(coverage_.doubtful(span, not_before).hull())) return std::nullopt;
  const std::optional<Time> complete = pushes_.complete_until(table_, followed);
  if (!complete) return std::nullopt;
  const Instant as_of = *complete >= std::min(span.to, sighting.newest)
                            ? sighting.began
                            : std::min(sighting.began, Clock::now() - clock_span(wall_time() - *complete));
  if (as_of < std::min(not_before, sighting.began)) return std::nullopt;
  ++meters_.spared_reads;
  return as_of;
}

bool Feed::follows_into(Interval doubtful) const {
  const Interval followed = coverage_.followed();
  return followed.overlaps(doubtful) && doubtful.to >= followed.to && followed.to == coverage_.held().hull().to;
}

bool Feed::read_tail(Interval doubtful, const Sighting& sighting, const Cancellation& cancellation) {
  const Interval window{coverage_.followed().from, doubtful.to};
  if (pushes_.read_until < window.from) return false;
  if (window == coverage_.followed() && pushes_.read_until == kLatest && settled_appends_ &&
      settled_appends_ == sighting.settled_appends) {
    const auto lock = cancellation.lock(data_mutex_);
    coverage_.confirm(window, sighting.began, sighting.sealed_before);
    pushes_.note_read(sighting.began, sighting);
    return true;
  }
  // After a long pause, catching up would fetch more than is asked for.
  const bool lapsed =
      std::ranges::none_of(table_.order(), [&](Slot slot) { return table_[slot].data.last_time() >= doubtful.from; });
  if (lapsed) return false;
  const Instant began = Clock::now();
  auto fetched = tail_reader_.read(matchers(), window, table_, pushes_.read_until, volume(), reader_,
                                   sighting.profile->config, cancellation);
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
  const ReadQuery query{matchers(), span};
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
      if (times.overlaps(compared)) changes.push_back({*series.slot, times.intersection(compared)});
    }
    if (!changes.empty()) notify({id(), hull_of(changes), changes});
  });
  table_.sort();
  if (!applied) {
    drop(kAllTime);
    throw Failure(applied.error());
  }
  coverage_.confirm(span, began, sighting.sealed_before);
  if (span.contains(coverage_.followed())) {
    settled_appends_ = sighting.settled_appends;
    pushes_.note_read(began, sighting);
  }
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
                              ? reread_cost(table_, found.volume, coverage_.followed(), newest_, costs)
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
  notify({id(), span});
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

bool Feed::is_as_of(const Sighting& sighting) const {
  return history_epoch_ == sighting.history_epoch && out_of_order_epoch_ == sighting.out_of_order_epoch;
}

void Feed::save(ArchiveWriter& archive) const { archive(newest_.load(), pushes_.read_until, coverage_, table_); }

void Feed::restore(ArchiveReader& archive, const Sighting& sighting, bool took_out_of_order, Instant until) {
  const std::scoped_lock lock(changing_, data_mutex_);
  newest_ = archive.take<Time>();
  archive(pushes_.read_until, coverage_, table_);
  history_epoch_ = sighting.history_epoch;
  out_of_order_epoch_ = sighting.out_of_order_epoch - (took_out_of_order ? 1 : 0);
  want(kAllTime, until);
  hold(kAllTime, until);
  volume_.emplace();
  measure();
}

void Feed::measure() {
  const SeriesTable::Size size = measure_table();
  if (!volume_) return;
  volume_ = size.volume;
  const auto span = static_cast<double>(coverage_.held().within({kEarliest, newest_}).size());
  const double samples = size.volume.series * size.volume.samples_in(span);
  if (samples > 0)
    volume_->sample_bytes = std::min(static_cast<double>(size.sample_bytes) / samples, double{sizeof(Sample)});
}

}  // namespace precis::metrics
