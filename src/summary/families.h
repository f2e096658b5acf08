#pragma once

#include <type_traits>
#include <utility>

#include "summary/counter.h"
#include "summary/extremes.h"
#include "summary/family.h"
#include "summary/latest.h"
#include "summary/moments.h"
#include "summary/sorted_values.h"
#include "summary/sum.h"

namespace precis::summary {

// Calls `use` with the family's type, as a std::type_identity.
template <class Use>
auto with_state_type(Family family, Use use) {
  switch (family) {
    case Family::Sum: return use(std::type_identity<Sum>{});
    case Family::Extremes: return use(std::type_identity<Extremes>{});
    case Family::Moments: return use(std::type_identity<Moments>{});
    case Family::Counter: return use(std::type_identity<Counter>{});
    case Family::Latest: return use(std::type_identity<Latest>{});
    case Family::SortedValues: return use(std::type_identity<SortedValues>{});
  }
  std::unreachable();
}

}  // namespace precis::summary
