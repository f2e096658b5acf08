#pragma once

#include <cstddef>
#include <optional>

#include "planner/choice.h"
#include "planner/deployment.h"
#include "planner/facts.h"

// What work on metrics costs. The planner uses it to choose what to keep, and each request to choose its route.
namespace precis::planner {

inline double real(std::int64_t whole) { return static_cast<double>(whole); }

// Nanoseconds of CPU.
struct Work {
  double own = 0;
  double upstream = 0;

  double total() const { return own + upstream; }
  Work operator+(Work more) const { return {own + more.own, upstream + more.upstream}; }
  Usage every(Millis period) const { return {own / seconds(period), upstream / seconds(period)}; }
};

// One evaluation by the raw engine.
double raw_engine_cost(const Demand& demand, Volume volume, const OperationCosts& costs);

// Fetching `span` of raw samples.
Work read_work(Volume volume, Millis span, const OperationCosts& costs);
// Fetching the last `span` of every series, and proving that only `stragglers` of them need a read of their own.
Work tail_read_work(Volume volume, Millis span, std::size_t stragglers, const OperationCosts& costs);

inline double read_cost(Volume volume, Millis span, const OperationCosts& costs = {}) {
  return read_work(volume, span, costs).total();
}
inline double tail_read_cost(Volume volume, Millis span, std::size_t stragglers, const OperationCosts& costs = {}) {
  return tail_read_work(volume, span, stragglers, costs).total();
}

// Computing this many windows of a demand from samples at hand.
double compute_cost(const Demand& demand, Volume volume, double steps, const OperationCosts& costs);
// The same from panes at hand, which have this many rows, and the samples at the edges.
double compute_cost(const Demand& demand, Volume volume, double steps, const Paning& paning, double rows,
                    const OperationCosts& costs);
// The part of that which is merging, for one row and one window.
double window_merge_cost(const Paning& paning, Millis window, double samples_in_pane, const OperationCosts& costs);

double add_cost(const Form& form, const OperationCosts& costs);
// For one state that has seen this many values.
double merge_cost(const Form& form, double values, const OperationCosts& costs);
double state_bytes(const Form& form, double values);

}  // namespace precis::planner
