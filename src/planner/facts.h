#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "planner/demand.h"

namespace precis::planner {

// How much data a metric holds.
struct Volume {
  double series = 1000;
  Millis interval = 15 * kSecond;
  double sample_bytes = 3;

  double samples_in(double span) const { return span / static_cast<double>(interval); }
};

struct Column {
  std::string name;
  std::string type;
};

// A metric or a table.
struct Source {
  Volume volume{};
  bool declares_series = false;
  std::map<std::string, double, std::less<>> distinct{};  // The number of values of a label or a column.
  bool non_negative = false;
  bool pushed = false;

  double rows_per_second = 1000;
  std::optional<double> rows{};  // Stored in all. Unset: a day's worth.
  std::string time_column{};
  std::vector<Column> columns{};

  // At most how many groups these keys make, if each has a known number of values.
  std::optional<double> groups(const Keys& keys) const;
  // The same with a guess for the others, which is good enough for a price and not for a bound.
  double likely_groups(const Keys& keys) const;
  // The share of the series or rows that a filter may leave.
  double share(const std::vector<Condition>& filter) const;
};

// The part of a source that a filter leaves.
struct Scan {
  std::string source;
  std::vector<Condition> filter{};

  std::string name() const;
  auto operator<=>(const Scan&) const = default;
};

// What is declared or measured of the data.
struct Facts {
  std::map<std::string, Source, std::less<>> sources{};
  std::map<Scan, Volume> measured{};
  // A plan that is going to run widens no scan on a guess of its size.
  bool is_live = false;
  std::set<Scan> unreadable{};  // No other scan is widened to these.

  const Source& source(std::string_view name) const;
  bool knows_size(const Scan& scan) const;
  Volume volume(const Scan& scan) const;
};

}  // namespace precis::planner
