#include "metrics/push_stream.h"

#include <algorithm>

#include "promql/value.h"

namespace precis::metrics {
namespace {

// A read also finds the series that the sender leaves out.
constexpr auto kReadEvery = std::chrono::minutes(5);
constexpr auto kSilenceLimit = std::chrono::minutes(1);

struct Pace {
  Millis gap = 0;  // To its next sample. Zero if that is not known.
  bool has_ended = false;
};

Pace pace_of(const SeriesData& data) {
  const Millis usual = data.spacing();
  thread_local std::vector<Sample> last;
  last.clear();
  data.read({data.last_time() - (4 * usual), kLatest}, last);
  Pace pace{usual, !last.empty() && promql::is_absent(last.back().value)};
  for (std::size_t index = 1; index < last.size(); ++index) {
    pace.gap = std::min(pace.gap, last[index].time - last[index - 1].time);
  }
  return pace;
}

}  // namespace

bool PushStream::concerns(const WriteBatch& batch, const promql::Matchers& matchers) {
  const std::string_view name = promql::metric_name(matchers);
  for (std::size_t index = 0; index < batch.size(); ++index) {
    if (batch[index].name == name) return true;
  }
  return false;
}

void PushStream::note_read(Instant began, const Sighting& sighting) {
  profile_ = sighting.profile;
  read_at_ = began;
  read_until = kLatest;
  newest_at_read_ = sighting.newest;
  complete_until_.reset();
}

bool PushStream::is_live() const { return pushed_at_ > Clock::now() - kSilenceLimit; }

// A Prometheus adds its external labels to what it sends.
std::optional<Slot> PushStream::slot_of(const SeriesTable& table, const promql::Matchers& matchers,
                                        std::string_view label_bytes) {
  if (const std::optional<Slot> slot = table.find(label_bytes)) return slot;
  const promql::Labels sent = promql::Labels::from_bytes(label_bytes);
  promql::Labels stored;
  for (const auto [name, value] : sent) {
    const auto external = profile_->config.external_labels.find(name);
    if (external == profile_->config.external_labels.end() || external->second != value) stored.append(name, value);
  }
  const std::optional<Slot> slot = table.find(stored);
  if (!slot && (matches(matchers, stored) || matches(matchers, sent))) doubt();
  return slot;
}

Interval PushStream::continue_series(StoredSeries& series, Samples samples, Interval followed) {
  Interval added;
  const Millis gap = pace_of(series.data).gap;
  for (const Sample sample : samples) {
    const Time last = series.data.last_time();
    if (followed.contains({last, sample.time}) && sample.time > last && sample.time - last <= gap + (gap / 2)) {
      read_until = std::min(read_until, last);
      series.data.add(sample);
      added = added.hull({sample.time, sample.time});
    } else if (!series.data.holds(sample)) {
      doubt();
    }
  }
  series.seen = series.seen.hull(added);
  return added;
}

std::vector<SeriesChange> PushStream::extend(SeriesTable& table, const promql::Matchers& matchers, Interval followed,
                                             const WriteBatch& batch) {
  pushed_at_ = Clock::now();
  complete_until_.reset();
  std::vector<SeriesChange> changes;
  const std::string_view name = promql::metric_name(matchers);
  for (std::size_t index = 0; profile_ && index < batch.size(); ++index) {
    const WrittenSeries written = batch[index];
    const std::optional<Slot> slot = written.name == name ? slot_of(table, matchers, written.labels) : std::nullopt;
    if (!slot) continue;
    if (written.histograms != 0) doubt();
    const Interval added = continue_series(table[*slot], written.samples, followed);
    if (!added.empty()) changes.push_back({*slot, added});
  }
  return changes;
}

std::optional<Time> PushStream::complete_until(const SeriesTable& table, Interval followed) {
  if (doubted_at_.load() >= read_at_ || Clock::now() > read_at_ + kReadEvery) return std::nullopt;
  if (complete_until_) return complete_until_;
  Time until = kLatest;
  for (const Slot slot : table.order()) {
    const SeriesData& data = table[slot].data;
    if (data.last_time() < followed.from) continue;
    const auto [gap, has_ended] = pace_of(data);
    // The last read showed that this one has fallen silent.
    const bool is_silent = data.last_time() + std::max(4 * gap, 5 * kMinute) < newest_at_read_;
    if (!has_ended && !is_silent) until = std::min(until, data.last_time() + gap - (gap / 10));
  }
  // With no series that is due, nothing shows that pushes still arrive.
  return complete_until_ = until == kLatest ? kEarliest : until;
}

}  // namespace precis::metrics
