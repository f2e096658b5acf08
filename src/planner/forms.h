#pragma once

#include <map>
#include <tuple>

#include "base/error.h"
#include "planner/choice.h"
#include "planner/facts.h"

namespace precis::planner {

// Inverting a bound is slow, and a workload has few distinct targets.
class Sizer {
 public:
  explicit Sizer(const Facts& facts) : facts_(facts) {}

  // The smallest sketch of the family that meets the measure's target, or why there is none. `rows` is the number of
  // series, or of rows in the window.
  Result<summary::Sized> size(summary::SketchFamily family, const Demand& demand, const Measure& measure, double rows);

 private:
  using Question = std::tuple<summary::SketchFamily, bool, double, double, std::optional<summary::AccuracyMetric>>;

  const Facts& facts_;
  std::map<Question, Result<summary::Shape>> answers_;
};

// Whether the pin sets the form of this measure's summary, or the width of this demand's panes.
bool pin_fits(const Pin& pin, const Demand& demand, const Measure& measure);

// The family of the exact summary, if there is one. For a table, values are told apart by grouping on them.
std::optional<summary::Family> exact_family(const Demand& demand, const Measure& measure);

summary::AccuracyMetric metric_of(summary::SketchFamily family, const Measure& measure);

}  // namespace precis::planner
