#include "standalone/receiver.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <re2/re2.h>

#include <algorithm>

#include "base/archive.h"

namespace precis::standalone {
namespace {

using metrics::Fate;
using Added = metrics::SeriesData::Added;

// As in Prometheus.
constexpr Millis kFurthestAhead = 10 * kMinute;

bool is_storable(const promql::Labels& labels) {
  static const RE2 utf8("(?s).*");
  for (const auto [name, value] : labels) {
    if (!promql::is_supported_label(name, value)) return false;
  }
  return RE2::FullMatch(labels.bytes(), utf8);
}

std::string_view cause_of(Fate fate) {
  switch (fate) {
    case Fate::Late: return "it lies more than --allowed-lateness behind the newest sample of its metric";
    case Fate::Future: return "it lies more than ten minutes in the future";
    case Fate::Conflicting: return "its series has another value at that time";
    case Fate::Histogram: return "precis does not keep native histograms";
    case Fate::BadLabels: return "a label is unnamed, repeated, reserved or not UTF-8 text";
    case Fate::NoRoom: return "its series is new, and --memory-limit leaves no room for more";
    default: return "";
  }
}

}  // namespace

// One batch on its way in.
class Receiver::Delivery {
 public:
  Delivery(Receiver& receiver, const Admission& admission)
      : receiver_(receiver), admission_(admission), unnamed_(source_named("")) {}

  void take(const metrics::WrittenSeries& series) {
    series_ = series;
    targets_.clear();
    refusal_.reset();
    if (series.labels.empty()) refusal_ = Fate::BadLabels;
    if (!series.name.empty()) aim_at(source_named(series.name));
    if (!series.labels.empty()) aim_at(unnamed_);
    if (series.histograms != 0)
      count(targets_.empty() && !refusal_ ? Fate::Unplanned : Fate::Histogram, 0, series.histograms);
    for (const summary::Sample sample : series.samples) count(fate_of(sample), sample.time, 1);
  }

  metrics::Receipt finish() && {
    for (Source* source : touched_) {
      source->is_touched = false;
      source->watermark.advance(admission_.wall, admission_.allowed_lateness);
      for (Inbox* inbox : source->inboxes) inbox->end_batch(source->watermark);
    }
    return std::move(receipt_);
  }

 private:
  struct Target {
    Source* source;
    Inbox* inbox;
    std::optional<metrics::Slot> slot;  // A new series gets one with its first sample that is taken.
  };

  Source* source_named(std::string_view name) const {
    const auto found = receiver_.sources_.find(name);
    return found == receiver_.sources_.end() ? nullptr : &found->second;
  }

  void aim_at(Source* source) {
    if (source == nullptr) return;
    if (!std::exchange(source->is_touched, true)) touched_.push_back(source);
    for (Inbox* inbox : source->inboxes) {
      const std::optional<metrics::Slot> slot = inbox->find(series_.labels);
      if (!slot) {
        const promql::Labels labels = promql::Labels::from_bytes(series_.labels);
        if (!matches(inbox->matchers(), labels)) continue;
        if (new_series_++ >= admission_.new_series) refusal_ = Fate::NoRoom;
        if (!is_storable(labels)) refusal_ = Fate::BadLabels;
      }
      targets_.push_back({source, inbox, slot});
    }
  }

  Fate fate_of(summary::Sample sample) {
    if (sample.time > admission_.wall + kFurthestAhead) return targets_.empty() ? Fate::Unplanned : Fate::Future;
    // Time must go on all the same, or the series that these replace would never leave.
    if (refusal_ == Fate::NoRoom) targets_.front().source->watermark.note(sample.time);
    if (refusal_) return *refusal_;
    receiver_.newest_received_ = std::max(receiver_.newest_received_, sample.time);
    for (const auto& [source, inbox, slot] : targets_) {
      if (sample.time >= source->watermark.sealed_before) continue;
      return slot && inbox->table()[*slot].data.holds(sample) ? Fate::Repeated : Fate::Late;
    }
    Fate fate = targets_.empty() ? Fate::Unplanned : Fate::Repeated;
    for (const Source* noted = nullptr; auto& [source, inbox, slot] : targets_) {
      if (!slot) slot = inbox->add_series(promql::Labels::from_bytes(series_.labels));
      const Added added = inbox->add(*slot, sample);
      if (added == Added::Conflicting) return Fate::Conflicting;
      if (added == Added::Repeated) continue;
      fate = Fate::Stored;
      if (std::exchange(noted, source) != source) source->watermark.note(sample.time);
    }
    return fate;
  }

  void count(Fate fate, Time time, std::size_t samples) {
    receipt_[fate] += samples;
    if (fate < Fate::Late || !receipt_.first_refusal.empty()) return;
    receipt_.first_refusal = fmt::format("{}{}: {}", series_.name.empty() ? "a sample" : series_.name,
                                         time == 0 ? "" : fmt::format(" at {:.3f}", seconds(time)), cause_of(fate));
  }

  Receiver& receiver_;
  const Admission& admission_;
  Source* const unnamed_;
  std::vector<Source*> touched_;
  std::uint64_t new_series_ = 0;
  metrics::Receipt receipt_;
  // Of the series at hand.
  metrics::WrittenSeries series_{};
  std::vector<Target> targets_;
  std::optional<Fate> refusal_;
};

metrics::Receipt Receiver::take(const metrics::WriteBatch& batch, const Admission& admission) {
  Delivery delivery(*this, admission);
  for (std::size_t index = 0; index < batch.size(); ++index) delivery.take(batch[index]);
  return std::move(delivery).finish();
}

std::string Receiver::loss_under(const std::vector<Retention>& retentions) const {
  std::vector<std::string> losses;
  for (const auto& [selector, inbox] : inboxes_) {
    const auto next = std::ranges::find(retentions, selector, &Retention::selector);
    std::string loss = inbox->loss_under(next == retentions.end() ? nullptr : &*next);
    if (!loss.empty()) losses.push_back(std::move(loss));
  }
  return fmt::to_string(fmt::join(losses, " and "));
}

void Receiver::retain(const std::vector<Retention>& retentions) {
  std::erase_if(inboxes_, [&](const auto& entry) {
    return !std::ranges::contains(retentions, entry.first, &Retention::selector);
  });
  for (const Retention& retention : retentions) {
    std::shared_ptr<Inbox>& inbox = inboxes_[retention.selector];
    if (!inbox) inbox = std::make_shared<Inbox>(retention.selector, newest_received_, derived_, meters_);
    inbox->retain(retention);
  }
  index_sources();
}

void Receiver::index_sources() {
  for (auto& [name, source] : sources_) source.inboxes.clear();
  for (const auto& [selector, inbox] : inboxes_) {
    sources_[std::string(promql::metric_name(inbox->matchers()))].inboxes.push_back(inbox.get());
  }
  erase_if(sources_, [](const auto& entry) { return entry.second.inboxes.empty(); });
}

void Receiver::save(ArchiveWriter& archive) const {
  std::map<std::string, Watermark> watermarks;
  for (const auto& [name, source] : sources_) watermarks[name] = source.watermark;
  archive(newest_received_, watermarks);
  archive.count(inboxes_.size());
  for (const auto& [selector, inbox] : inboxes_) archive(selector, *inbox);
}

void Receiver::load(ArchiveReader& archive) {
  archive(newest_received_);
  for (const auto& [name, watermark] : archive.take<std::map<std::string, Watermark>>())
    sources_[name].watermark = watermark;
  for (std::size_t left = archive.count(); left > 0; --left) {
    const auto selector = archive.take<std::string>();
    archive(*(inboxes_[selector] = std::make_shared<Inbox>(selector, kEarliest, derived_, meters_)));
  }
  index_sources();
}

}  // namespace precis::standalone
