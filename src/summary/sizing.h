#pragma once

#include <optional>

#include "summary/accuracy.h"
#include "summary/sketch.h"

namespace precis::summary {

// A sketch that meets a target for results of up to this many series.
struct Sized {
  SketchFamily family;
  Shape shape;
  double series;

  auto operator<=>(const Sized&) const = default;
};

// The size of one that has seen this many values.
double sketch_bytes(const Sized& sketch, double values);

AccuracyMetric metric_of(SketchFamily family);

// Whether its bound holds whatever the input and the hashes are.
inline bool is_certain(SketchFamily family) {
  return family == SketchFamily::DDSketch || family == SketchFamily::CountMinHeap;
}

// How likely one read-out of such a sketch is to err by more than `max_error`, in the family's metric.
double failure_probability(SketchFamily family, Shape shape, double max_error);

// The smallest shape with which a result of this many values meets the target. An error says why there is none: the
// target is exact or in another metric, the number of values is unknown, or even the largest shape falls short.
Result<Shape> size_for(SketchFamily family, const AccuracyTarget& target, std::optional<double> values);
// The same for a Count Sketch whose read-out is the L2 norm itself, with a relative error.
Result<Shape> size_for_norm(const AccuracyTarget& target, std::optional<double> values);

}  // namespace precis::summary
