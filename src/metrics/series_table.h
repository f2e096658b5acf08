#pragma once

#include <boost/unordered/unordered_flat_map.hpp>

#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "metrics/series_data.h"
#include "planner/facts.h"
#include "promql/matcher.h"

namespace precis::metrics {

// A series' place in its feed, by which panes know it too.
using Slot = std::uint32_t;

struct StoredSeries {
  promql::Labels labels;
  Interval seen;  // From its first sample that was ever read to its last, also after they have been dropped.
  SeriesData data;
};

// The series of one feed.
class SeriesTable {
 public:
  std::optional<Slot> find(const promql::Labels& labels) const { return find(labels.bytes()); }
  std::optional<Slot> find(std::string_view label_bytes) const;
  // The same for series that mostly come in order: tries the one at `place` in the order first, and moves it on.
  std::optional<Slot> find_next(const promql::Labels& labels, std::size_t& place) const;
  Slot add(promql::Labels labels);
  void remove_unseen_in(const IntervalSet& times);
  // Call after adding.
  void sort();
  bool is_sorted() const { return sorted_ == order_.size(); }

  StoredSeries& operator[](Slot slot) { return series_[slot]; }
  const StoredSeries& operator[](Slot slot) const { return series_[slot]; }
  std::size_t slot_count() const { return series_.size(); }
  // The slots in use, by their labels.
  const std::vector<Slot>& order() const { return order_; }
  // Those that match and may have samples in `span`.
  std::vector<Slot> select(const promql::Matchers& filter, Interval span) const;
  // How many values a label has, not counting its absence.
  std::size_t count_values(const std::string& name) const { return index_of(name).values; }
  // Grows whenever a series comes or goes.
  std::uint64_t version() const { return version_; }

  // For a pass over `slots` that is at `index`, and that reads `span` of each.
  void prefetch(std::span<const Slot> slots, std::size_t index, Interval span) const {
    if (index + 4 < slots.size()) series_[slots[index + 4]].data.prefetch_index(span);
    if (index + 2 < slots.size()) series_[slots[index + 2]].data.prefetch_chunks(span);
  }

  struct Size {
    std::size_t sample_bytes = 0;
    std::size_t other_bytes = 0;
    planner::Volume volume{};
  };
  Size size() const;

  // Each series keeps its slot. Only an empty table loads.
  void save(ArchiveWriter& archive) const;
  void load(ArchiveReader& archive);

 private:
  // Places in the order, sorted by the value of one label and then by place.
  struct LabelIndex {
    std::vector<std::uint32_t> places;
    std::size_t values = 0;
  };

  // Made when it is first needed, so that a narrow selector does not pay for all the series of a wide feed.
  const LabelIndex& index_of(const std::string& name) const;
  std::vector<Slot> candidates(const promql::Matchers& filter) const;
  void note_change();

  std::deque<StoredSeries> series_;  // They never move, since `slots_` views their labels.
  boost::unordered_flat_map<std::string_view, Slot> slots_;
  std::vector<Slot> order_;
  std::size_t sorted_ = 0;
  std::vector<Slot> free_;
  std::uint64_t version_ = 0;

  mutable std::mutex indexing_;
  mutable std::map<std::string, LabelIndex> indexes_;
};

}  // namespace precis::metrics
