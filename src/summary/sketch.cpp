#include "summary/sketch.h"

#include <fmt/format.h>

#include <bit>
#include <utility>

namespace precis::summary {
namespace {

std::string describe(Shape shape) {
  return shape.rows == 1 ? fmt::format("width {}", shape.width)
                         : fmt::format("width {} and {} rows", shape.width, shape.rows);
}

}  // namespace

// Past these sizes the exact answer is the cheaper one.
std::pair<Shape, Shape> shape_limits(SketchFamily family) {
  switch (family) {
    case SketchFamily::Kll: return {{8}, {1 << 16}};
    case SketchFamily::DDSketch: return {{1}, {1 << 13}};
    case SketchFamily::Hll: return {{64}, {1 << 22}};
    case SketchFamily::Kmv: return {{8}, {1 << 22}};
    case SketchFamily::CountMin:
    case SketchFamily::CountMinHeap:
    case SketchFamily::CountSketch: return {{2}, {1 << 20, 47}};
  }
  std::unreachable();
}

Shape checked_shape(SketchFamily family, Shape shape) {
  const auto [least, greatest] = shape_limits(family);
  const bool fits =
      shape.width >= least.width && shape.width <= greatest.width && shape.rows >= 1 && shape.rows <= greatest.rows;
  if (!fits || (family == SketchFamily::Hll && !std::has_single_bit(shape.width)) ||
      (family == SketchFamily::CountSketch && shape.rows % 2 == 0)) {
    fail(ErrorCode::InvalidArgument, fmt::format("there is no {} of {}", name_of(family), describe(shape)));
  }
  return shape;
}

void require_same_shape(SketchFamily family, Shape own, Shape other) {
  if (own == other) return;
  fail(ErrorCode::InvalidArgument,
       fmt::format("cannot merge a {} of {} into one of {}", name_of(family), describe(other), describe(own)));
}

}  // namespace precis::summary
