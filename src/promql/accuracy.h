#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "promql/ast.h"
#include "summary/accuracy.h"

namespace precis::promql {

// The target in a comment such as `# precis: max_error=0.01, accuracy_metric=rank`. Nothing if there is no such
// comment.
Result<std::optional<summary::AccuracyTarget>> accuracy_in_comment(std::string_view query);

// An aggregate that a sketch may estimate, and what the query's target leaves for it.
struct EstimateSite {
  const Expr* node;
  summary::Intent intent;
  summary::AccuracyTarget target;
  bool feeds_aggregate;  // One value of the result may depend on many of its own.
};

// A guarantee passes up through an operator only by a stated rule. Below any other operator, everything is exact.
std::vector<EstimateSite> estimate_sites(const Expr& expr, const summary::AccuracyTarget& target);

}  // namespace precis::promql
