#pragma once

#include <vector>

#include "summary/summary.h"

namespace precis::summary {

// A queue of summaries with the merge of them all, in O(1) amortised merges and with no subtraction, so that one
// huge value or NaN leaves no trace once it has slid out.
template <Summary State>
class Sliding {
 public:
  void push(State newest) {
    newer_total_.merge(newest);
    newer_.push_back(std::move(newest));
  }

  void pop() {
    if (older_.empty()) {
      for (auto state = newer_.rbegin(); state != newer_.rend(); ++state) {
        if (!older_.empty()) state->merge(older_.back());
        older_.push_back(std::move(*state));
      }
      newer_.clear();
      newer_total_ = {};
    }
    older_.pop_back();
  }

  State total() const {
    State all = older_.empty() ? State{} : older_.back();
    all.merge(newer_total_);
    return all;
  }

 private:
  std::vector<State> older_;  // Oldest last; each holds the merge of itself and the newer ones here.
  std::vector<State> newer_;
  State newer_total_;
};

}  // namespace precis::summary
