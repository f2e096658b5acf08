#pragma once

#include <vector>

#include "base/time.h"
#include "promql/labels.h"

namespace precis::rules {

struct Sample {
  promql::Labels labels;
  Time time = 0;
  double value = 0;  // promql::kAbsent is the stale marker.
};
using Samples = std::vector<Sample>;

}  // namespace precis::rules
