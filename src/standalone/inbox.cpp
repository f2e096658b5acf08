#include "standalone/inbox.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>

#include "base/archive.h"
#include "base/prefetch.h"
#include "metrics/compiled_query.h"
#include "metrics/leases.h"

namespace precis::standalone {
namespace {

using metrics::Panes;
using metrics::Slot;

// Most series have sent their last sample for a pane this long after its end.
constexpr Millis kStraggling = kMinute;
// Ageing and measuring pass over every series, so each waits until a series has had about this many samples.
constexpr Millis kSamplesBetweenAgeings = 48;
constexpr std::size_t kSamplesBetweenMeasurings = 4;
constexpr std::size_t kSeriesBytes = 350;

// A series is asked for well ahead, and what it points to once it has come.
void prefetch_after(const metrics::SeriesTable& table, Slot slot) {
  constexpr Slot kFar = 12;
  constexpr Slot kNear = 4;
  if (slot + kFar >= table.slot_count()) return;
  prefetch(std::as_bytes(std::span(&table[slot + kFar], 1)));
  prefetch(std::as_bytes(std::span(table[slot + kNear].labels.bytes())));
  table[slot + kNear].data.prefetch_index({kLatest, kLatest});
}

bool holds_like(const std::vector<planner::Choice>& choices, const planner::Choice& wanted) {
  return std::ranges::contains(choices, Panes::key_of(wanted), Panes::key_of);
}

}  // namespace

Inbox::Inbox(const std::string& selector, Time unknown_until, metrics::DerivedStore& derived, metrics::Meters& meters)
    : SeriesStore(metrics::parse_selector(selector, {}), meters),
      derived_(derived),
      retention_{selector},
      first_time_(unknown_until == kEarliest ? kLatest : kEarliest),
      released_until_(unknown_until),
      unmeasured_memory_(meters, metrics::Holding::Series) {}

std::string Inbox::loss_under(const Retention* next) const {
  if (table_.order().empty()) return "";
  if (next == nullptr) return "the samples of " + retention_.selector;
  const auto shortens = [&](Millis Retention::* span) {
    return next->*span < retention_.*span && next->*span < last_time_ - first_time_;
  };
  if (shortens(&Retention::reach) || shortens(&Retention::raw_reach))
    return "the older history of " + retention_.selector;
  const bool has_all_samples = released_until_ < std::max(first_time_, aged_at_ - retention_.reach);
  for (const planner::Choice& choice : retention_.panes) {
    if (holds_like(next->panes, choice) || (has_all_samples && next->raw_reach >= next->reach)) continue;
    return fmt::format("the {} panes of {}", choice.forms.front().name(), retention_.selector);
  }
  return "";
}

Inbox::Chain& Inbox::add_chain(const planner::Choice& choice) {
  const std::shared_ptr<SeriesStore> self = shared_from_this();
  const auto found =
      derived_.find_or_make(Panes::key_of(choice), 0, {&self, 1}, [&] { return Panes::create(choice, meters_); });
  found->is_only_copy = true;
  return chains_.emplace_back(std::static_pointer_cast<Panes>(found));
}

void Inbox::retain(Retention retention) {
  std::erase_if(chains_, [&](const Chain& chain) {
    chain.panes->is_only_copy = holds_like(retention.panes, chain.panes->choice);
    return !chain.panes->is_only_copy;
  });
  for (const planner::Choice& choice : retention.panes) {
    if (!holds_like(retention_.panes, choice)) add_chain(choice);
  }
  retention_ = std::move(retention);
}

// A sender's series come in the same order each time, and the next slot's labels are at hand where a hash's are not.
std::optional<Slot> Inbox::find(std::string_view label_bytes) {
  const bool is_likely = likely_slot_ < table_.slot_count() && table_[likely_slot_].labels.bytes() == label_bytes;
  const std::optional<Slot> slot = is_likely ? likely_slot_ : table_.find(label_bytes);
  if (slot) likely_slot_ = *slot + 1;
  prefetch_after(table_, likely_slot_);
  return slot;
}

Slot Inbox::add_series(promql::Labels labels) {
  unmeasured_bytes_ += labels.bytes().size() + kSeriesBytes;
  return table_.add(std::move(labels));
}

metrics::SeriesData::Added Inbox::add(Slot slot, summary::Sample sample) {
  metrics::StoredSeries& series = table_[slot];
  const auto added = series.data.add(sample);
  if (added != metrics::SeriesData::Added::New) return added;
  const Interval moment{sample.time, sample.time};
  series.seen = series.seen.hull(moment);
  first_time_ = std::min(first_time_, sample.time);
  last_time_ = std::max(last_time_, sample.time);
  if (changes_.empty() || changes_.back().slot != slot) changes_.push_back({slot, {}});
  changes_.back().times = changes_.back().times.hull(moment);
  ++unmeasured_samples_;
  return added;
}

void Inbox::end_batch(const Watermark& watermark) {
  if (!changes_.empty()) notify({id(), hull_of(changes_), changes_});
  changes_.clear();
  unmeasured_memory_.set(unmeasured_bytes_);
  if (unmeasured_samples_ > kSamplesBetweenMeasurings * table_.order().size()) measure();
  if (watermark.reached == kEarliest) return;

  const Millis between_ageings = std::clamp(kSamplesBetweenAgeings * volume().interval, kMinute, kHour);
  const bool ages = watermark.reached >= aged_at_ + between_ageings;
  for (Chain& chain : chains_) {
    const Time passed = std::max(watermark.sealed_before - 1, watermark.reached - kStraggling);
    if (!ages && passed < chain.built_until + chain.panes->choice.pane) continue;
    chain.built_until = floor_div(passed, chain.panes->choice.pane) * chain.panes->choice.pane;
    // The samples then stay, and a query that needs these panes gets this same error.
    const Result<void> built = attempt([&] { summarize(chain, watermark); });
    if (!built) spdlog::warn("no panes of {}: {}", retention_.selector, built.error().message);
  }
  if (ages) age(watermark);
}

void Inbox::summarize(Chain& chain, const Watermark& watermark) {
  // A few at a time keeps the work in flight small.
  constexpr Millis kPanesAtOnce = 16;
  const Millis width = chain.panes->choice.pane;
  const Time oldest = std::max({first_time_ - width, watermark.reached - retention_.reach - width, chain.final_until,
                                released_until_ >= first_time_ ? released_until_ : kEarliest});
  for (Time from = ceil_div(oldest, width) * width; from < chain.built_until; from += kPanesAtOnce * width) {
    chain.panes->summarize(*this, {from + 1, std::min(from + (kPanesAtOnce * width), chain.built_until)});
  }
  chain.final_until = std::min(chain.built_until, floor_div(watermark.sealed_before - 1, width) * width);
}

void Inbox::age(const Watermark& watermark) {
  aged_at_ = watermark.reached;
  const Time forgotten_until = std::min(watermark.sealed_before, watermark.reached - retention_.reach) - 1;
  Time released = std::min(watermark.sealed_before, watermark.reached - retention_.raw_reach) - 1;
  for (const Chain& chain : chains_) released = std::min(released, chain.final_until);
  released_until_ = std::max({released_until_, released, forgotten_until});

  notify({id(), {kEarliest, forgotten_until}});
  table_.sort();
  table_.remove_unseen_in(IntervalSet({forgotten_until + 1, kLatest}));
  for (const Slot slot : table_.order()) table_[slot].data.erase({kEarliest, released_until_});
  measure();
}

void Inbox::drop_empty_panes() {
  for (const Chain& chain : chains_) {
    const Millis width = chain.panes->choice.pane;
    chain.panes->invalidate({id(), {kEarliest, first_time_ - width}});
    chain.panes->invalidate({id(), {std::max(last_time_, released_until_) + width, kLatest}});
  }
}

void Inbox::measure() {
  volume_ = measure_table().volume;
  unmeasured_samples_ = unmeasured_bytes_ = 0;
  unmeasured_memory_.set(0);
}

void Inbox::require(Interval span) {
  if (!span.overlaps({first_time_, released_until_})) return;
  std::string message = fmt::format(
      "the query is outside the plan: it needs samples of {} from {:.3f}, and those up to {:.3f} are not kept",
      retention_.selector, seconds(span.from), seconds(released_until_));
  for (const planner::Choice& choice : retention_.panes) {
    message +=
        fmt::format("; {} panes serve windows that begin at a multiple of {}, up to {} back",
                    choice.forms.front().name(), format_duration(choice.pane), format_duration(retention_.reach));
  }
  fail(ErrorCode::Unsupported, std::move(message));
}

void Inbox::save(ArchiveWriter& archive) const {
  archive(retention_, first_time_, last_time_, released_until_, aged_at_, table_);
  archive.count(chains_.size());
  for (const Chain& chain : chains_) {
    archive(chain.panes->choice, chain.built_until, chain.final_until);
    chain.panes->save(archive);
  }
}

void Inbox::load(ArchiveReader& archive) {
  archive(retention_, first_time_, last_time_, released_until_, aged_at_, table_);
  for (std::size_t left = archive.count(); left > 0; --left) {
    Chain& chain = add_chain(archive.take<planner::Choice>());
    archive(chain.built_until, chain.final_until);
    chain.panes->load(archive, table_, metrics::Leases::kForever);
  }
  measure();
}

}  // namespace precis::standalone
