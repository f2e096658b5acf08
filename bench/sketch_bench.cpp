// The precis side of `make bench ONLY=sketches`: sketch-bench FAMILY WIDTH ROWS PANES FILE.
// FILE holds doubles: values, or the keys to count. Prints the timings, the size and the estimates as JSON.

#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <ranges>

#include "summary/count_min_heap.h"
#include "summary/dd_sketch.h"
#include "summary/hll.h"
#include "summary/kll.h"
#include "summary/kmv.h"

namespace {

using namespace precis;
using namespace precis::summary;

constexpr int kRounds = 5;
constexpr std::size_t kKeysAsked = 1000;

Hash hash_of(double key) { return scatter(std::bit_cast<std::uint64_t>(key)); }

// Hashing is part of the time, as it is for the peer.
template <Sketch S>
void add(S& sketch, std::span<const double> values) {
  if constexpr (std::is_same_v<typename S::Input, double>) {
    sketch.add(values);
  } else {
    std::array<typename S::Input, 1024> items;
    for (const auto part : values | std::views::chunk(items.size())) {
      for (std::size_t index = 0; index < part.size(); ++index) {
        if constexpr (std::is_same_v<typename S::Input, Hash>) {
          items[index] = hash_of(part[index]);
        } else {
          items[index] = {hash_of(part[index]), 1};
        }
      }
      sketch.add(std::span(items).first(part.size()));
    }
  }
}

template <Sketch S>
std::vector<double> estimates(const S& sketch, std::span<const double> values) {
  std::vector<double> found;
  if constexpr (requires { sketch.distinct(); }) {
    found.push_back(sketch.distinct());
  } else if constexpr (requires { sketch.quantile(0); }) {
    for (int percent = 1; percent < 100; ++percent) found.push_back(sketch.quantile(percent / 100.0));
  } else {
    for (const double key : values.first(kKeysAsked)) found.push_back(sketch.weight_of(hash_of(key)));
  }
  return found;
}

double seconds_since(Instant began) { return std::chrono::duration<double>(Clock::now() - began).count(); }

template <Sketch S>
void run(Shape shape, std::size_t pane_count, std::span<const double> values) {
  double adding = kInfinity;
  double merging = kInfinity;
  S all(shape);
  for (int round = 0; round < kRounds; ++round) {
    std::vector<S> panes(pane_count, S(shape));
    Instant began = Clock::now();
    for (std::size_t pane = 0; pane < pane_count; ++pane) {
      if constexpr (requires { all.reseed(pane); }) panes[pane].reseed(hash_of(values.front()) + pane);
      add(panes[pane], values.subspan(pane * (values.size() / pane_count), values.size() / pane_count));
    }
    adding = std::min(adding, seconds_since(began));
    // As panes that were stored are.
    for (S& pane : panes) pane = value_or_fail(S::decode(pane.encode()));
    began = Clock::now();
    all = S(shape);
    for (const S& pane : panes) all.merge(pane);
    merging = std::min(merging, seconds_since(began));
  }
  fmt::println(R"({{"add": {}, "merge": {}, "bytes": {}, "estimates": [{}]}})", adding, merging, all.encode().size(),
               fmt::join(estimates(all, values), ","));
}

template <Sketch... Sketches>
bool run_named(std::string_view family, Shape shape, std::size_t panes, std::span<const double> values) {
  return ((name_of(Sketches::kFamily) == family && (run<Sketches>(shape, panes, values), true)) || ...);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  std::vector<double> values(std::filesystem::file_size(words.at(4)) / sizeof(double));
  std::ifstream(words[4], std::ios::binary).read(reinterpret_cast<char*>(values.data()), std::ssize(values) * 8);
  const Shape shape{static_cast<std::uint32_t>(std::stoul(words[1])), static_cast<std::uint32_t>(std::stoul(words[2]))};
  return run_named<Kll, DDSketch, Hll, Kmv, CountMin, CountSketch>(words[0], shape, std::stoul(words[3]), values) ? 0
                                                                                                                  : 2;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
