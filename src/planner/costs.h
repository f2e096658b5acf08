#pragma once

#include <cstddef>
#include <optional>

#include "planner/demand.h"
#include "summary/sizing.h"

// The one price function, in nanoseconds of CPU, the upstream's and precis's alike. The planner uses it to choose what
// to keep, and each request to choose its route.
namespace precis::planner {

// Panes of one family, which stand in for the samples that they cover.
struct Paning {
  summary::Family family;
  Millis width;
  std::optional<summary::Sized> sketch{};  // In place of that family.

  std::string_view name() const { return sketch ? name_of(sketch->family) : name_of(family); }
};

// A pane of each level covers this many of the level below.
inline constexpr std::int64_t kPaneFanOut = 4;

// One evaluation by the raw engine.
double raw_engine_cost(const Demand& demand);

// Fetching `span` of raw samples.
double read_cost(Volume volume, Millis span);
// Fetching the last `span` of every series, and proving that only `stragglers` of them need a read of their own.
double tail_read_cost(Volume volume, Millis span, std::size_t stragglers);

// Computing this many windows of a demand from samples at hand, or from panes at hand and the samples at the edges.
double compute_cost(const Demand& demand, double steps, std::optional<Paning> paning = std::nullopt);
// For a demand that reads no source. Its input has been computed already, so a sketch only adds to the work.
double aggregate_cost(const Demand& demand, double steps, bool sketched);
double pane_build_cost(Volume volume, Paning paning, Millis span);

double pane_bytes(const Demand& demand, Paning paning);
double kept_step_bytes(const Demand& demand);
double raw_bytes(Volume volume, Millis span);
// What an evaluation is charged for the memory that it holds. Memory under the limit is nearly free, so this only
// keeps the planner from spending much of it on very little time.
double holding_cost(double bytes);

}  // namespace precis::planner
