#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/time.h"
#include "summary/accuracy.h"
#include "summary/family.h"

namespace precis::planner {

// When state is built: in the background as data arrives; for each query anew; or at query time, and then kept.
enum class Materialization : std::uint8_t { Ingestion, Query, Kept };

inline constexpr std::array<std::string_view, 3> kMaterializationNames{"ingestion", "query", "kept"};

inline std::string_view name_of(Materialization when) {
  return kMaterializationNames.at(static_cast<std::size_t>(when));
}

// Whatever is set here overrides the planner.
struct Pin {
  std::optional<summary::Family> family;
  std::optional<summary::SketchFamily> sketch;
  std::optional<Millis> pane;
  std::optional<Materialization> materialization;

  bool any() const { return family || sketch || pane || materialization; }
};

// How much data a source holds, as declared or measured.
struct Volume {
  double series = 1000;
  Millis interval = 15 * kSecond;

  double samples_in(double span) const { return span / static_cast<double>(interval); }
};

// One aggregate over a window of one source. The operators above it stay in the query.
struct Demand {
  std::string source;
  std::vector<std::string> filter{};
  std::optional<std::vector<std::string>> grouping{};  // Unset: a result for each series.
  summary::Intent intent{};
  Millis window = 0;
  Millis offset = 0;
  // One evaluation asks for a window at each `step` over `range`; with no step, for a single window.
  Millis range = 0;
  Millis step = 0;
  Volume volume{};

  // What its own read-outs may err by, and how many aggregates of the query share the failure probability.
  summary::AccuracyTarget accuracy{};
  double estimates_in_query = 1;
  bool feeds_aggregate = false;
  // With no window, it aggregates the results of other demands.
  bool reads_source() const { return window != 0; }

  double steps() const { return step == 0 ? 1 : static_cast<double>(floor_div(range, step) + 1); }
};

struct Query {
  std::vector<Demand> demands;
  std::optional<Millis> every{};  // Unset: runs once.
  std::optional<Millis> max_latency{};
  Pin pin{};
};

}  // namespace precis::planner
