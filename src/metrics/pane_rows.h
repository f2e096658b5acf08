#pragma once

#include <limits>
#include <optional>
#include <ranges>
#include <span>

#include "metrics/series_table.h"
#include "promql/groups.h"

namespace precis::metrics {

// Which series each state of a pane summarises: one each, or those of a group.
class PaneRows {
 public:
  using Row = std::uint32_t;

  explicit PaneRows(const std::optional<planner::Keys>& keys) : keys_(keys.value_or(planner::Keys())) {
    if (keys) groups_.emplace(promql::Grouping{.names = *keys});
  }

  // Call before the others, each time the table may have changed. Groups keep their numbers until most of them have no
  // series left. Then the others close up, and the result says which rows stay; otherwise it is empty.
  std::vector<bool> update(const SeriesTable& table) {
    constexpr std::ptrdiff_t kEmptyGroupsTolerated = 100;
    slots_ = table.slot_count();
    if (!groups_ || std::exchange(version_, table.version()) == table.version()) return {};
    for (auto& members : groups_->members) members.clear();
    row_of_.assign(slots_, kNone);
    for (const Slot slot : table.order()) {
      row_of_[slot] = static_cast<Row>(groups_->find_or_add(table[slot].labels));
      groups_->members[row_of_[slot]].push_back(slot);
    }
    const std::ptrdiff_t empty = std::ranges::count_if(groups_->members, &std::vector<std::size_t>::empty);
    if (empty <= std::max(kEmptyGroupsTolerated, std::ssize(groups_->keys) / 2)) return {};
    std::vector<bool> stays;
    promql::Groups remaining({.names = keys_});
    for (const auto [key, members] : std::views::zip(groups_->keys, groups_->members)) {
      stays.push_back(!members.empty());
      if (stays.back()) remaining.find_or_add(key);
    }
    groups_ = std::move(remaining);
    version_.reset();
    update(table);
    return stays;
  }

  void save(auto& archive) const {
    if (groups_) archive(groups_->keys);
  }
  void load(auto& archive) {
    if (!groups_) return;
    for (const promql::Labels& key : archive.template take<std::vector<promql::Labels>>()) groups_->find_or_add(key);
  }

  bool is_grouped() const { return groups_.has_value(); }
  std::size_t count() const { return groups_ ? groups_->keys.size() : slots_; }
  double series_each() const {
    return static_cast<double>(slots_) / static_cast<double>(std::max<std::size_t>(count(), 1));
  }
  Row row_of(Slot slot) const { return groups_ ? row_of_[slot] : slot; }
  const promql::Labels& labels_of_group(Row row) const { return groups_->keys[row]; }

  template <class Visit>
  void for_each_series(std::size_t row, Visit visit) const {
    if (!groups_) return visit(static_cast<Slot>(row));
    for (const std::size_t slot : groups_->members[row]) visit(static_cast<Slot>(slot));
  }

  // Turns slots into their rows, sorted and each once.
  void to_rows(std::vector<Slot>& slots) const {
    for (Slot& slot : slots) slot = row_of(slot);
    std::erase(slots, kNone);
    if (!std::ranges::is_sorted(slots)) std::ranges::sort(slots);
    slots.erase(std::ranges::unique(slots).begin(), slots.end());
  }

  std::size_t bytes() const {
    constexpr std::size_t kGroupBytes = 200;
    return groups_ ? (count() * kGroupBytes) + (slots_ * (sizeof(Row) + sizeof(std::size_t))) : 0;
  }

 private:
  static constexpr Row kNone = std::numeric_limits<Row>::max();

  planner::Keys keys_;
  std::optional<promql::Groups> groups_;
  std::vector<Row> row_of_;
  std::size_t slots_ = 0;
  std::optional<std::uint64_t> version_;  // Of the table that the groups were made from.
};

}  // namespace precis::metrics
