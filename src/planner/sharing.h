#pragma once

#include <map>
#include <set>
#include <span>

#include "planner/memo.h"

namespace precis::planner {

// What the demands of one source could build for one another. Each rule only adds candidates; price decides.
class Siblings {
 public:
  void add(const Query& query, const Demand& demand);
  void add(const Measure& measure, const summary::Sized& sketch);
  // Call once all have been added.
  void close();

  // The demand's own filter, and then wider ones that can be narrowed later: another demand's, or what is common to
  // demands that differ only in the values that they test for.
  std::vector<std::vector<Condition>> filters_for(const Demand& demand) const;

  // What state could be grouped by, to be rolled up for this demand: its own keys, or those of a finer sibling, and
  // in each case the keys that are still to be tested.
  std::vector<Keys> keys_for(const Demand& demand, const Scan& scan) const;

  // Its own sketch, and the larger ones of stricter readers.
  std::vector<summary::Sized> sketches_for(const Measure& measure, const summary::Sized& own) const;

  // The usual widths, and the widest on which this demand's windows, or those of all, begin and end.
  std::vector<Millis> pane_widths_for(const Query& query, const Demand& demand) const;
  Millis longest_window() const { return longest_window_; }

 private:
  using Input = std::tuple<std::string, Keys>;  // What a measure summarises.
  using Subject = std::tuple<std::optional<summary::Family>, Input>;

  static Subject subject_of(const Measure& measure);

  std::set<std::vector<Condition>> filters_;
  // Each filter stands under one of its conditions, so that finding the wider ones takes no search through them all.
  std::map<Condition, std::vector<const std::vector<Condition>*>> filters_with_;
  std::map<Subject, std::set<Keys>> groupings_;
  std::map<Input, std::set<summary::Sized>> sketches_;
  Millis common_grid_ = 0;
  Millis longest_window_ = 0;
};

// The widest panes on whose boundaries every window of the demand begins and ends.
Millis grid_of(const Query& query, const Demand& demand);

}  // namespace precis::planner
