#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>

#include "promql/metricsql.h"

// Splits a MetricsQL query into one read, which VictoriaMetrics computes and other queries can share, and the cheap
// rest.
namespace precis::promql::metricsql {

// A value for each step of each series. NaN is a gap, and a series may have nothing else.
using Table = std::map<Labels, std::vector<double>>;

// `sum by (labels) (function(matchers window))`. The terms are never negative, so a sum by more labels rolls up to it.
struct Read {
  std::string function{};
  std::string window{};  // With any offset.
  Matchers matchers{};   // Sorted.
  std::set<std::string> labels{};
  std::string other{};  // In place of all that, the text of any other expression.

  // Equal for reads that differ only in labels and filters.
  std::string family() const;
  std::string text() const;
  // Whether it selects all the series that `narrower` does, and what it must then be grouped by to give that one.
  bool spans(const Matchers& narrower) const;
  std::set<std::string> labels_for(const Read& narrower) const;
};

// The bounds of each histogram's buckets, by its place in the query and its labels.
using Layouts = std::map<std::pair<int, Labels>, std::vector<double>>;

class Recipe {
 public:
  // A flag of VictoriaMetrics's makes a dot in a regular expression a plain one.
  enum class Dots : std::uint8_t { MatchAnything, Unknown };

  // Nothing unless the query is sums of one rate, or histogram_quantile of anything, multiplied and divided.
  static std::optional<Recipe> of(const Node& query, Millis step, Dots dots);

  const Read& read() const { return read_; }
  bool has_histograms() const { return has_histograms_; }

  // `table` is the result of `made`, which may be a wider read. VictoriaMetrics counts a bucket at every step once it
  // is anywhere in the range. So this fails if a histogram lacks one at some step, and the result holds only for a
  // range in which `layouts` stay the same.
  Table finish(const Read& made, const Table& table, std::size_t steps, Layouts& layouts) const;

 private:
  struct Part {
    enum class Kind : std::uint8_t { Number, Read, Quantile, Times, Over };

    Kind kind = Kind::Number;
    double number = 0;
    Read read{};
    std::vector<Part> args{};
    int place = 0;
    std::optional<std::set<std::string>> labels{};  // Of its series, where they are known.
  };
  class Builder;
  class Cook;

  Part root_;
  Read read_;
  bool has_histograms_ = false;
};

bool calls_histogram_quantile(const Node& node);

// Versions differ in how they mend counts that fall from one bucket to the next. This query needs no data, and gives
// this value where they are mended as `finish` does.
std::pair<std::string, double> histogram_probe();

}  // namespace precis::promql::metricsql
