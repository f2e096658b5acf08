#pragma once

#include "sql/lower.h"

namespace precis::sql {

// An aggregation that was asked for, and that no declared view serves.
struct Sighting {
  Aggregation aggregation;
  summary::AccuracyTarget target;
  Lowered lowered;
  std::string zone;
  double raw_nanoseconds = 0;
};
using SightingPtr = std::shared_ptr<const Sighting>;

}  // namespace precis::sql
