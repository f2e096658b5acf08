#include "summary/family.h"

#include "base/overloaded.h"
#include "summary/families.h"

namespace precis::summary {

double state_bytes(Family family, double samples) {
  const std::size_t empty =
      with_state_type(family, []<class State>(std::type_identity<State>) { return State{}.bytes(); });
  return static_cast<double>(empty) + (family == Family::SortedValues ? samples * sizeof(double) : 0);
}

Binding bind(const Intent& intent) {
  static constexpr std::array kQuantiles{SketchFamily::Kll, SketchFamily::DDSketch};
  static constexpr std::array kDistinct{SketchFamily::Hll, SketchFamily::Kmv};
  static constexpr std::array kTotals{SketchFamily::CountMin, SketchFamily::CountSketch};
  static constexpr std::array kHeaviest{SketchFamily::CountMinHeap};
  static constexpr std::array kNorm{SketchFamily::CountSketch};
  return std::visit(Overloaded{
                        [](intent::Sum) { return Binding{Family::Sum}; },
                        [](intent::Count) { return Binding{Family::Sum}; },
                        [](intent::Average) { return Binding{Family::Sum}; },
                        [](intent::Minimum) { return Binding{Family::Extremes}; },
                        [](intent::Maximum) { return Binding{Family::Extremes}; },
                        [](intent::Variance) { return Binding{Family::Moments}; },
                        [](intent::Regression) { return Binding{Family::Moments}; },
                        [](intent::Increase) { return Binding{Family::Counter}; },
                        [](intent::Changes) { return Binding{Family::Counter}; },
                        [](intent::Newest) { return Binding{Family::Latest}; },
                        [](intent::Quantile) { return Binding{Family::SortedValues, kQuantiles}; },
                        [](intent::DistinctCount) { return Binding{.sketches = kDistinct}; },
                        [](intent::TotalByKey) { return Binding{.sketches = kTotals}; },
                        [](intent::HeaviestKeys) { return Binding{.sketches = kHeaviest}; },
                        [](intent::FrequencyNorm) { return Binding{.sketches = kNorm}; },
                        [](intent::HistogramQuantile) { return Binding{}; },
                        [](intent::Other) { return Binding{}; },
                    },
                    intent);
}

}  // namespace precis::summary
