#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/time.h"
#include "promql/labels.h"

namespace precis::metrics {

// A successful reply of the query API. A scalar or a string is one series with no labels.
struct QueryReply {
  struct Point {
    Time time;
    std::string json;  // A quoted number, or a native histogram's object.

    bool is_histogram() const { return json.starts_with('{'); }
    // NaN for anything else.
    double number() const;
  };
  struct Series {
    promql::Labels labels;
    std::vector<Point> points{};  // In time order.
  };

  std::string result_type;
  std::vector<Series> series{};
  std::vector<std::string> warnings{};  // Sorted, as the infos are.
  std::vector<std::string> infos{};
  bool is_marked_partial = false;

  // Fails if a store was left out. A warning that is not the engine's own is taken to say so.
  void require_whole() const;
};

QueryReply parse_query_reply(std::string_view body);

// The promised bound on what the order of additions changes.
inline constexpr double kLastBits = 1e-8;

// Whether two points' JSON differs by no more than this share of each number.
bool is_same_value(std::string_view left, std::string_view right, double tolerance = kLastBits);

// The first way in which `ours` departs from `theirs`, if any. If they gave another answer after ours, whatever
// differs between their two is data that moved, and does not count.
std::optional<std::string> difference(const QueryReply& ours, const QueryReply& theirs,
                                      const QueryReply* theirs_again = nullptr, double tolerance = kLastBits);

}  // namespace precis::metrics
