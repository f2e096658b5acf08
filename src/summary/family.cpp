#include "summary/family.h"

#include "base/overloaded.h"
#include "summary/families.h"

namespace precis::summary {

double state_bytes(Family family, double samples) {
  const std::size_t empty =
      with_state_type(family, []<class State>(std::type_identity<State>) { return State{}.bytes(); });
  return static_cast<double>(empty) + (family == Family::SortedValues ? samples * sizeof(double) : 0);
}

std::optional<Family> exact_family(const Intent& intent) {
  using Choice = std::optional<Family>;
  return std::visit(Overloaded{
                        [](intent::Sum) -> Choice { return Family::Sum; },
                        [](intent::Count) -> Choice { return Family::Sum; },
                        [](intent::Average) -> Choice { return Family::Sum; },
                        [](intent::Minimum) -> Choice { return Family::Extremes; },
                        [](intent::Maximum) -> Choice { return Family::Extremes; },
                        [](intent::Variance) -> Choice { return Family::Moments; },
                        [](intent::Regression) -> Choice { return Family::Moments; },
                        [](intent::Increase) -> Choice { return Family::Counter; },
                        [](intent::Changes) -> Choice { return Family::Counter; },
                        [](intent::Newest) -> Choice { return Family::Latest; },
                        [](intent::Quantile) -> Choice { return Family::SortedValues; },
                        [](intent::Other) -> Choice { return std::nullopt; },
                    },
                    intent);
}

}  // namespace precis::summary
