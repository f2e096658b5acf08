#pragma once

#include <optional>

#include "metrics/derived_store.h"
#include "metrics/panes.h"
#include "standalone/watermark.h"

namespace precis::standalone {

// What the plan keeps of one selector. Spans count back from its source's watermark.
struct Retention {
  std::string selector;
  Millis reach = 0;
  Millis raw_reach = 0;  // Samples that may still change are kept anyway.
  std::vector<planner::Choice> panes{};
};

// The only copy of the pushed series of one selector: their recent samples, and panes that outlive those.
// The caller keeps each change apart from all other use.
class Inbox final : public metrics::SeriesStore, public std::enable_shared_from_this<Inbox> {
 public:
  // Samples up to `unknown_until` may have been received and passed over.
  Inbox(const std::string& selector, Time unknown_until, metrics::DerivedStore& derived, metrics::Meters& meters);

  const Retention& retention() const { return retention_; }
  // About what a new series takes, with its labels and first samples.
  static constexpr std::size_t kNewSeriesBytes = 800;

  // What it would lose for good under another retention, in words. Empty if nothing.
  std::string loss_under(const Retention* next) const;
  void retain(Retention retention);

  std::optional<metrics::Slot> find(std::string_view label_bytes);
  metrics::Slot add_series(promql::Labels labels);
  metrics::SeriesData::Added add(metrics::Slot slot, summary::Sample sample);
  // Builds the panes that the watermark has passed, and lets go of what it has left behind.
  void end_batch(const Watermark& watermark);

  // Those that queries have made for times before the first sample or after the last.
  void drop_empty_panes();

  // New series must be sorted in before anything is read.
  void sort() { table_.sort(); }
  void require(Interval span) override;

  void save(ArchiveWriter& archive) const;
  void load(ArchiveReader& archive);

 private:
  struct Chain {
    std::shared_ptr<metrics::Panes> panes;
    Time built_until = kEarliest;
    Time final_until = kEarliest;  // No sample will ever be added up to here, and the panes have them all.
  };

  Chain& add_chain(const planner::Choice& choice);
  void summarize(Chain& chain, const Watermark& watermark);
  void age(const Watermark& watermark);
  void measure();

  metrics::DerivedStore& derived_;
  Retention retention_;
  std::vector<Chain> chains_;
  Time first_time_;  // No sample was ever pushed before it.
  Time last_time_ = kEarliest;
  Time released_until_;  // The raw samples up to here are gone.
  Time aged_at_ = kEarliest;

  std::vector<metrics::SeriesChange> changes_;  // Of the batch at hand.
  metrics::Slot likely_slot_ = 0;
  std::size_t unmeasured_samples_ = 0;
  metrics::Share unmeasured_memory_;
  std::size_t unmeasured_bytes_ = 0;
};

}  // namespace precis::standalone
