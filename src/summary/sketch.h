#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/error.h"
#include "summary/summary.h"

namespace precis::summary {

// Encodings hold these numbers.
enum class SketchFamily : std::uint8_t { Kll, DDSketch, Hll, Kmv, CountMin, CountMinHeap, CountSketch };
inline constexpr std::array<std::string_view, 7> kSketchNames{"Kll",      "DDSketch",     "Hll",        "Kmv",
                                                              "CountMin", "CountMinHeap", "CountSketch"};

inline std::string_view name_of(SketchFamily family) { return kSketchNames.at(static_cast<std::size_t>(family)); }

// How large a sketch is. Each family says what its width counts; only those that count frequencies have rows.
struct Shape {
  std::uint32_t width = 0;
  std::uint32_t rows = 1;

  auto operator<=>(const Shape&) const = default;
};

// A summary that trades a bounded error for a bounded size. Small inputs stay exact inside it. Its input may come in
// any order. Merging another shape fails, and changes nothing.
template <class S>
concept Sketch = Summary<S> && requires(const S& sketch, std::string_view encoded) {
  { S::kFamily } -> std::convertible_to<SketchFamily>;
  { sketch.shape() } -> std::same_as<Shape>;
  { sketch.encode() } -> std::same_as<std::string>;
  { S::decode(encoded) } -> std::same_as<Result<S>>;
};

// Keys reach a sketch as uniform 64-bit hashes, and keys with one hash count as one.
using Hash = std::uint64_t;

// A bijection that scatters its input: the finishing step of SplitMix64.
constexpr std::uint64_t scatter(std::uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ULL;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBULL;
  return bits ^ (bits >> 31);
}

// The least and the greatest shape of a family.
std::pair<Shape, Shape> shape_limits(SketchFamily family);
// Both fail with a message that names the family and the shapes.
Shape checked_shape(SketchFamily family, Shape shape);
void require_same_shape(SketchFamily family, Shape own, Shape other);

}  // namespace precis::summary
