#include "metrics/compiled_query.h"

#include <algorithm>
#include <bit>

#include "promql/engine.h"
#include "promql/inputs.h"
#include "promql/parser.h"
#include "promql/printer.h"

namespace precis::metrics {
namespace {

using promql::Expr;

// Wider selectors are looked up by key, and each matcher doubles their number.
constexpr std::size_t kMatchersConsidered = 5;

std::vector<std::string> wider_keys(const promql::Matchers& matchers) {
  if (matchers.size() > kMatchersConsidered) return {};
  std::vector<promql::Matchers> subsets;
  for (unsigned chosen = 1; chosen + 1 < 1U << matchers.size(); ++chosen) {
    promql::Matchers subset;
    bool can_filter = true;
    for (std::size_t index = 0; index < matchers.size(); ++index) {
      if ((chosen >> index & 1) != 0) {
        subset.push_back(matchers[index]);
      } else {
        can_filter = can_filter && !matchers[index].only_upstream_can_match();
      }
    }
    if (can_filter) subsets.push_back(std::move(subset));
  }
  std::ranges::stable_sort(subsets, {}, &promql::Matchers::size);
  std::vector<std::string> keys;
  for (const promql::Matchers& subset : subsets) keys.push_back(promql::print(subset));
  return keys;
}

bool reads_samples(const Expr& expr) {
  return expr.find([](const Expr& node) { return node.as<promql::Selector>() != nullptr; }) != nullptr;
}

// Whether it has rows only for the series that have values at the steps at hand.
bool forgets_series(const Expr& expr) {
  const auto* aggregate = expr.as<promql::Aggregate>();
  const auto* binary = expr.as<promql::Binary>();
  if (aggregate != nullptr) return is_ranking(aggregate->op) || aggregate->op == promql::Aggregator::CountValues;
  return binary != nullptr && !is_set_operator(binary->op) && expr.args[0].type == promql::Type::Vector &&
         expr.args[1].type == promql::Type::Vector;
}

// The upstream may refuse a range in which this node gives two series the same labels, even at different steps. Above
// an operator that forgets series, that shows only in the whole range.
bool needs_whole_range(const Expr& expr, const promql::Dialect& dialect) {
  const auto* call = expr.as<promql::Call>();
  const bool relabels = expr.calls(promql::FunctionId::LabelReplace) || expr.calls(promql::FunctionId::LabelJoin);
  const bool drops_names = expr.as<promql::Unary>() != nullptr || (call != nullptr && call->function->takes_window());
  const bool may_collide =
      relabels ? !dialect.relabelling_merges_series : drops_names && promql::Engine::can_collide(expr);
  return may_collide && expr.find(forgets_series) != nullptr;
}

// Where in the tree a node stands, relative to the nearest grid above it.
enum class Place : std::uint8_t { OffGrid, TopOfGrid, AboveAggregates, BelowAggregate };

// Steps are kept for the whole expression on each grid, and for its outermost aggregates, which are small and which
// sibling panels share: the p50 and the p99 of one histogram, or an error ratio and the total beside it.
void choose_kept(const Expr& expr, Place place, const promql::Dialect& dialect, std::vector<std::string>& keys) {
  const auto* aggregate = expr.as<promql::Aggregate>();
  const bool reduces = aggregate != nullptr && !is_ranking(aggregate->op);
  const bool wanted = place == Place::TopOfGrid || (place == Place::AboveAggregates && reduces);
  const auto is_indivisible = [&](const Expr& node) { return needs_whole_range(node, dialect); };
  const bool kept = wanted && expr.type != promql::Type::Matrix && reads_samples(expr) &&
                    !promql::depends_on_request(expr) && expr.find(is_indivisible) == nullptr;
  keys.push_back(kept ? promql::print(expr) : "");

  if (expr.as<promql::Subquery>() != nullptr || (place != Place::OffGrid && is_indivisible(expr))) {
    place = Place::TopOfGrid;
  } else if (wanted) {
    place = reduces && kept ? Place::BelowAggregate : Place::AboveAggregates;
  }
  for (const Expr& argument : expr.args) choose_kept(argument, place, dialect, keys);
}

}  // namespace

CompiledQuery::CompiledQuery(std::string query, bool is_range, std::shared_ptr<const Profile> server,
                             std::optional<promql::Setting> setting)
    : text(std::move(query)),
      profile(std::move(server)),
      expr(value_or_fail(promql::parse(text, profile->dialect, setting))),
      canonical(promql::print(expr)),
      can_collide(promql::Engine::can_collide(expr)) {
  if (is_range && expr.type != promql::Type::Vector && expr.type != promql::Type::Scalar) {
    fail(ErrorCode::InvalidArgument, "a range query must give a scalar or an instant vector");
  }
  for (const promql::Input& input : promql::inputs_of(expr, {0, 0}, profile->dialect)) {
    const promql::Matchers& matchers = input.selector->get<promql::Selector>().matchers;
    selectors.push_back({input.selector, promql::print(matchers), wider_keys(matchers)});
  }
  choose_kept(expr, is_range ? Place::TopOfGrid : Place::OffGrid, profile->dialect, kept_keys);
}

std::size_t CompiledQuery::index_of(const Expr& selector) const {
  const auto found =
      std::ranges::lower_bound(selectors, selector.id, {}, [](const Selector& one) { return one.expr->id; });
  return static_cast<std::size_t>(found - selectors.begin());
}

bool CompiledQuery::is_in_subquery(const Expr& node) const {
  for (const Expr* above = &expr; above != &node;) {
    if (above->as<promql::Subquery>() != nullptr) return true;
    above = &*std::prev(std::ranges::upper_bound(above->args, node.id, {}, &Expr::id));
  }
  return false;
}

std::size_t CompiledQuery::bytes() const {
  constexpr std::size_t kRegexBytes = 8192;
  std::size_t total = sizeof *this + (4 * canonical.size()) + (kept_keys.size() * (sizeof(Expr) + sizeof(std::string)));
  for (const Selector& selector : selectors) {
    total += (selector.wider_keys.size() + 4) * (selector.key.size() + sizeof(std::string));
    for (const auto& matcher : selector.expr->get<promql::Selector>().matchers)
      total += matcher.regex ? kRegexBytes : 0;
  }
  return total;
}

promql::Matchers parse_selector(const std::string& text, const promql::Dialect& dialect) {
  const Expr expr = value_or_fail(promql::parse(text, dialect));
  const auto* selector = expr.as<promql::Selector>();
  if (selector == nullptr || selector->range != 0) fail(ErrorCode::InvalidArgument, text + " is not a series selector");
  return selector->matchers;
}

}  // namespace precis::metrics
