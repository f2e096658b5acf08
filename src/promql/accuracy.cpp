#include "promql/accuracy.h"

#include <absl/strings/ascii.h>
#include <absl/strings/strip.h>

#include <cmath>
#include <functional>

#include "promql/lexer.h"
#include "summary/sizing.h"

namespace precis::promql {
namespace {

using summary::AccuracyMetric;
using summary::AccuracyTarget;
using Sites = std::vector<EstimateSite>;
namespace intent = summary::intent;

const Aggregate* aggregate_by(const Expr& expr, Aggregator op) {
  const auto* found = expr.as<Aggregate>();
  return found != nullptr && found->op == op && found->grouping.kind == Grouping::Kind::Only ? found : nullptr;
}

std::optional<summary::Intent> sketchable_intent(const Expr& expr) {
  if (expr.calls(FunctionId::QuantileOverTime) && expr.args[1].as<Selector>() != nullptr) return intent::Quantile{};
  if (expr.as<Aggregate>() != nullptr && expr.get<Aggregate>().op == Aggregator::Quantile) return intent::Quantile{};
  if (const auto* top = aggregate_by(expr, Aggregator::Topk); top != nullptr && top->grouping.names.empty()) {
    return intent::HeaviestKeys{};
  }
  const auto* count = aggregate_by(expr, Aggregator::Count);
  const auto* inner = count != nullptr ? aggregate_by(expr.args[0], Aggregator::Count) : nullptr;
  if (inner != nullptr && std::ranges::includes(inner->grouping.names, count->grouping.names))
    return intent::DistinctCount{};
  const auto* total = count != nullptr ? count : aggregate_by(expr, Aggregator::Sum);
  if (total != nullptr && !total->grouping.names.empty()) return intent::TotalByKey{};
  return std::nullopt;
}

Sites sites_in(const Expr& expr, const AccuracyTarget& target);

// For an operator that keeps a relative error and no other. `error` is what the operand may have.
Sites relative_sites(const Expr& operand, const AccuracyTarget& target, double error) {
  // The operator's own rounding needs a little room too.
  constexpr double kMargin = 1 - 1e-6;
  if (!target.accepts(AccuracyMetric::Relative)) return {};
  return sites_in(operand, target.accuracy_metric(AccuracyMetric::Relative).tightened_to(error * kMargin));
}

Sites joined(Sites left, const Sites& right) {
  left.append_range(right);
  return left;
}

// A share of the norm says little of a result that has lost or gained some of the series.
Sites without_shares(Sites sites) {
  std::erase_if(sites, [](const EstimateSite& site) {
    return std::holds_alternative<intent::TotalByKey>(site.intent) ||
           std::holds_alternative<intent::HeaviestKeys>(site.intent);
  });
  return sites;
}

Sites binary_sites(const Expr& expr, const AccuracyTarget& target) {
  const Operator op = expr.get<Binary>().op;
  const Expr& left = expr.args[0];
  const Expr& right = expr.args[1];
  const double error = target.error_bound();
  if (op == Operator::And || op == Operator::Unless) return without_shares(sites_in(left, target));
  if (op == Operator::Or) {
    // One answer states one metric.
    const AccuracyTarget both = target.metric() ? target : target.accuracy_metric(AccuracyMetric::Relative);
    return without_shares(joined(sites_in(left, both), sites_in(right, both)));
  }
  if (op != Operator::Multiply && op != Operator::Divide) return {};
  // With errors a and b, a product is off by (1 + a)(1 + b) - 1 at most, and a ratio by (1 + a) / (1 - b) - 1.
  const double shared = op == Operator::Multiply ? std::sqrt(1 + error) - 1 : error / (2 + error);
  return joined(relative_sites(left, target, shared), relative_sites(right, target, shared));
}

// A sum or a mean keeps a relative error only over values of one sign, which the engine checks on the data.
Sites aggregate_sites(const Expr& expr, const AccuracyTarget& target) {
  const Aggregator op = expr.get<Aggregate>().op;
  if (op != Aggregator::Min && op != Aggregator::Max && op != Aggregator::Sum && op != Aggregator::Avg) return {};
  Sites sites = relative_sites(expr.args[0], target, target.error_bound());
  for (EstimateSite& site : sites) site.feeds_aggregate = true;
  return sites;
}

Sites sites_below(const Expr& expr, const AccuracyTarget& target) {
  if (expr.as<Binary>() != nullptr) return binary_sites(expr, target);
  if (expr.as<Aggregate>() != nullptr) return aggregate_sites(expr, target);
  if (expr.as<Unary>() != nullptr || expr.calls(FunctionId::Abs))
    return relative_sites(expr.args[0], target, target.error_bound());
  const bool copies_values = expr.calls(FunctionId::Sort) || expr.calls(FunctionId::SortDesc) ||
                             expr.calls(FunctionId::LabelReplace) || expr.calls(FunctionId::LabelJoin);
  return copies_values ? sites_in(expr.args[0], target) : Sites{};
}

// An estimate's own input is exact, so of two nested aggregates only the inner one is estimated.
Sites sites_in(const Expr& expr, const AccuracyTarget& target) {
  const auto useful = [](const EstimateSite& site) {
    return std::ranges::any_of(summary::bind(site.intent).sketches,
                               [&](auto family) { return site.target.accepts(summary::metric_of(family)); });
  };
  Sites sites = sites_below(expr, target);
  if (const auto own = sketchable_intent(expr); own && sites.empty()) sites.push_back({&expr, *own, target, false});
  std::erase_if(sites, std::not_fn(useful));
  return sites;
}

}  // namespace

Result<std::optional<AccuracyTarget>> accuracy_in_comment(std::string_view query) {
  constexpr std::string_view kMark = "precis:";
  std::optional<AccuracyTarget> found;
  if (!query.contains(kMark)) return found;
  for (std::string_view comment : comments_in(query)) {
    comment = absl::StripAsciiWhitespace(comment);
    if (!absl::ConsumePrefix(&comment, kMark)) continue;
    if (found) return std::unexpected(Error{ErrorCode::InvalidArgument, "the query states two accuracy targets"});
    const Result<AccuracyTarget> target = summary::parse_accuracy(comment);
    if (!target) return std::unexpected(target.error());
    found = *target;
  }
  return found;
}

std::vector<EstimateSite> estimate_sites(const Expr& expr, const AccuracyTarget& target) {
  return target.is_exact() ? Sites{} : sites_in(expr, target);
}

}  // namespace precis::promql
