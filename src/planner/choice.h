#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "planner/demand.h"
#include "summary/sizing.h"

namespace precis::planner {

// How a measure is summarised.
struct Form {
  summary::Family family = summary::Family::Sum;
  std::optional<summary::Sized> sketch{};  // In place of that family.

  std::string_view name() const { return sketch ? name_of(sketch->family) : name_of(family); }
  // What is stored, which readers with results of different sizes have in common.
  Form shared() const { return sketch ? Form{family, summary::Sized{sketch->family, sketch->shape, 0}} : *this; }
  auto operator<=>(const Form&) const = default;
};

// A pane of each level covers this many of the level below.
inline constexpr std::int64_t kPaneFanOut = 4;

// Panes of one form, which stand in for the samples or rows that they cover.
struct Paning {
  Form form;
  Millis width;
  int levels = 1;
};

// How one demand is served.
struct Choice {
  Materialization materialization = Materialization::Query;
  std::vector<Condition> filter{};  // Of the scan, which may be wider than the demand's.
  std::vector<Form> forms{};        // One for each measure. Empty if it is computed from the raw data.
  std::optional<Keys> keys{};       // What the state is grouped by. Unset: by series.
  Millis pane = 0;                  // Zero if the state is not cut by time.
  int levels = 1;

  std::optional<Paning> paning() const {
    return pane == 0 ? std::nullopt : std::optional(Paning{forms.front(), pane, levels});
  }
  bool operator==(const Choice&) const = default;
};

}  // namespace precis::planner
