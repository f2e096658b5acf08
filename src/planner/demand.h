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

// What a front end makes of a query. Texts are canonical: the planner only compares them.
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

  bool names_summary() const { return family || sketch || pane; }
  bool any() const { return names_summary() || materialization; }
};

// Labels, columns or expressions over columns, sorted.
using Keys = std::vector<std::string>;

// One conjunct of a filter.
struct Condition {
  std::string text;
  // The one label or column that it tests. Empty if it cannot be applied later, to state that is grouped by that key.
  std::string key{};
  bool is_equality = false;

  auto operator<=>(const Condition&) const = default;
};

// One thing that a demand computes for each group.
struct Measure {
  summary::Intent intent{};
  // The column or expression that is summarised. Empty for a metric's samples and for a count of rows.
  std::string value{};
  // Whose values are told apart, for a distinct count, the heaviest keys or the norm of frequencies. The exact form of
  // those is a total for each value.
  Keys counted{};
  summary::AccuracyTarget accuracy{};  // What its own read-outs may err by.
};

enum class SourceKind : std::uint8_t {
  Metric,
  Table,
  Results,  // Of other demands of the query.
};

// One aggregate over a window of one source. The operators above it stay in the query.
struct Demand {
  SourceKind kind = SourceKind::Metric;
  std::string source{};
  std::vector<Condition> filter{};  // Sorted, and without the condition that the window stands for.
  std::optional<Keys> grouping{};   // Unset: a result for each series.
  std::vector<Measure> measures{};  // Several only for a table, where one view then holds them all.
  Millis window = 0;                // Zero for a whole table.
  Millis offset = 0;
  // One evaluation asks for a window at each `step` over `range`; with no step, for a single window.
  Millis range = 0;
  Millis step = 0;
  double places = 0;  // How many of the best a top-k returns.

  // How many estimates of the query share its failure probability, and whether one value of the result may depend on
  // many of this demand's.
  double estimates_in_query = 1;
  bool feeds_aggregate = false;

  // The rest is for metrics.
  bool is_instant = false;            // It takes the newest sample of the window.
  bool merges_across_series = false;  // The aggregate above it is the same merge as that over time.
  // Demands with one such text have one result, or for a top-k, one ranking. Empty if it cannot be shared.
  std::string result{};
  std::vector<std::size_t> inputs{};  // The demands whose results it reads.

  const Measure& measure() const { return measures.front(); }
  double steps() const { return step == 0 ? 1 : static_cast<double>(floor_div(range, step) + 1); }
};

struct Query {
  std::string name{};
  std::string text{};
  std::vector<Demand> demands{};  // With none, it is left to the raw engine.
  std::string why_no_demands{};
  std::optional<Millis> every{};  // Unset: runs once.
  std::optional<double> max_latency_ms{};
  summary::AccuracyTarget accuracy{};
  Pin pin{};
  bool is_sql = false;
};

}  // namespace precis::planner
