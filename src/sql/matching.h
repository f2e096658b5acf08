#pragma once

#include "sql/aggregation.h"
#include "summary/accuracy.h"

namespace precis::sql {

// How one view answers one aggregation. Stored state and raw rows both yield the same columns, which are then merged.
struct Match {
  // A value that is constant in each group of the view. The aggregation's groups come first. Its column is d0, d1, ...
  struct Dimension {
    std::string over_keys;
    std::string over_rows;
  };
  struct Estimate {
    summary::Guarantee guarantee;
    double most_groups;  // With more, the guarantee would not hold for the whole result.
  };

  const tables::View* view;
  std::vector<Dimension> dimensions{};
  std::vector<std::size_t> states{};   // The view's columns that it needs.
  std::vector<std::string> results{};  // One for each measure, over the merged columns.
  // The same over one group of the view. Set only if each of those is one group of the aggregation.
  std::optional<std::vector<std::string>> unmerged_results{};
  std::vector<std::string> key_filters{};
  std::vector<std::string> row_filters{};  // Without those that `times` stands for.
  std::vector<Estimate> estimates{};

  // Of the view's time column: the times that the query may want, and the whole buckets among them.
  Interval times = tables::kEver;
  Interval whole = tables::kEver;
  Interval whole_keys = tables::kEver;  // The same buckets, as values of the key.
};

// An error says what the view lacks.
Result<Match> match(const Aggregation& aggregation, const tables::View& view, const summary::AccuracyTarget& target,
                    const Zone& zone);

}  // namespace precis::sql
