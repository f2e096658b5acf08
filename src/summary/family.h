#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <variant>

#include "summary/sketch.h"

namespace precis::summary {

enum class Family : std::uint8_t { Sum, Extremes, Moments, Counter, Latest, SortedValues };

inline constexpr std::array<std::string_view, 6> kFamilyNames{"Sum",     "Extremes", "Moments",
                                                              "Counter", "Latest",   "SortedValues"};

inline std::string_view name_of(Family family) { return kFamilyNames.at(static_cast<std::size_t>(family)); }

// The size of one state that has seen this many samples.
double state_bytes(Family family, double samples);

// What an aggregate computes, whatever language asked for it.
namespace intent {
struct Sum {};
struct Count {};
struct Average {};
struct Minimum {};
struct Maximum {};
struct Variance {};
struct Regression {};
struct Increase {};  // From first to last, with or without counter resets.
struct Changes {};
struct Newest {};
struct Quantile {};
struct DistinctCount {};
struct TotalByKey {};  // Counts or sums for many groups.
struct HeaviestKeys {};
struct FrequencyNorm {};      // The L2 norm of the totals of all keys.
struct HistogramQuantile {};  // Over buckets, which are a summary already.
struct Other {};              // Needs the samples one by one.
}  // namespace intent

using Intent = std::variant<intent::Other, intent::Sum, intent::Count, intent::Average, intent::Minimum,
                            intent::Maximum, intent::Variance, intent::Regression, intent::Increase, intent::Changes,
                            intent::Newest, intent::Quantile, intent::DistinctCount, intent::TotalByKey,
                            intent::HeaviestKeys, intent::FrequencyNorm, intent::HistogramQuantile>;

// The summaries that can serve an intent. With no exact family, the exact answer passes through to the input.
struct Binding {
  std::optional<Family> exact{};
  std::span<const SketchFamily> sketches{};
};

Binding bind(const Intent& intent);
inline std::optional<Family> exact_family(const Intent& intent) { return summary::bind(intent).exact; }

}  // namespace precis::summary
