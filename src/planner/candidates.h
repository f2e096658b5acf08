#pragma once

#include <span>

#include "planner/forms.h"
#include "planner/plan.h"
#include "planner/sharing.h"

namespace precis::planner {

// One way to serve one demand, or to leave a whole query to the raw engine.
struct Candidate {
  Method method{};
  Usage own{};
  double latency = 0;  // In nanoseconds.
  std::vector<Use> uses{};
};

struct QueryCandidates {
  std::vector<std::vector<Candidate>> demands{};
  Candidate raw{};
  bool allows_raw = false;
  std::vector<Rejection> ruled_out{};
};

// How many of each kind of alternative a demand considers, since their numbers multiply.
struct Breadth {
  std::size_t scans = 6;
  std::size_t key_sets = 16;
  std::size_t sizes = 3;
  bool all_levels = true;
};

// Every valid way to serve each query of a workload, and the builds that they have in common.
struct Candidates {
  Candidates(std::span<const Query> workload, const Facts& facts, const Deployment& deployment);
  Candidates(const Candidates&) = delete;
  Candidates& operator=(const Candidates&) = delete;

  // The alternatives come nearest first. Keeps the nearest and the farthest, which is the one that all have in common.
  template <class Item>
  std::vector<Item> thin_out(std::vector<Item> items, std::size_t limit) {
    thinned = thinned || items.size() > limit;
    if (items.size() > limit) items.erase(items.begin() + static_cast<std::ptrdiff_t>(limit) - 1, items.end() - 1);
    return items;
  }

  Breadth breadth;
  bool thinned = false;
  Memo memo;
  std::vector<QueryCandidates> queries;
  std::set<Scan> unmeasured;  // Wider scans whose size is a guess.
};

// A query that runs once has its cost spread over this long.
inline constexpr Millis kOnceIn = kHour;

// All that the candidates of one demand follow from.
struct Site {
  const Query& query;
  const Demand& demand;
  const Facts& facts;
  const Deployment& deployment;
  const Siblings& siblings;
  Candidates& all;
  Memo& memo;
  std::vector<const Scan*> scans;
  std::vector<const Forms*> forms;
  bool pinned;  // It must have a summary.
  std::vector<Materialization> materializations;

  Millis every() const { return std::max<Millis>(query.every.value_or(kOnceIn), 1); }
  // Whether its data comes to precis by itself, so that state can be built with no raw data to go back to.
  bool is_pushed() const { return !deployment.raw_data_retained || facts.source(demand.source).pushed; }
  std::vector<Millis> pane_widths() const {
    return pinned && query.pin.pane ? std::vector{*query.pin.pane} : siblings.pane_widths_for(query, demand);
  }
  std::vector<Keys> key_sets(const Scan& scan) const {
    return all.thin_out(siblings.keys_for(demand, scan), all.breadth.key_sets);
  }
  // For a candidate that reads raw data this far back.
  Use raw_data(double bytes_per_millisecond, double span) const;
};

// Each kind of source has its own ways, and its own price for the raw engine.
std::vector<Candidate> metric_candidates(const Site& site);
std::vector<Candidate> table_candidates(const Site& site);
std::vector<Candidate> result_candidates(const Site& site);
Candidate raw_metric_candidate(const Site& site);
Candidate raw_table_candidate(const Site& site);

// The series of a demand, or the rows in its window.
double rows_of(const Query& query, const Demand& demand, const Facts& facts);
Volume volume_of(const Query& query, const Demand& demand, const Facts& facts);

}  // namespace precis::planner
