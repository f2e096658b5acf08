#pragma once

#include "base/parallel.h"

namespace precis::promql {

// While one lives, this thread's evaluation settles ties and close calls by its own values, for there is no upstream
// whose last bits could differ.
class OwnVerdict {
 public:
  OwnVerdict();
  OwnVerdict(const OwnVerdict&) = delete;
  OwnVerdict& operator=(const OwnVerdict&) = delete;
  ~OwnVerdict();

  static bool holds();

 private:
  OnThisThread alone_;
};

}  // namespace precis::promql
