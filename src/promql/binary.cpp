#include "promql/binary.h"

#include <algorithm>

#include "base/parallel.h"
#include "promql/arithmetic.h"
#include "promql/groups.h"

namespace precis::promql {
namespace {

enum class Side : std::uint8_t { Left, Right };

double row_cost(const Matrix& matrix) { return 5.0 * static_cast<double>(matrix.steps()); }

bool drops_name(const Binary& binary, const Dialect& dialect) {
  return binary.op == Operator::Atan2 ? dialect.atan2_drops_name : !is_comparison(binary.op);
}

Slack result_slack(const Binary& binary, const Matrix& left, const Matrix& right) {
  return binary.op == Operator::Power || binary.op == Operator::Atan2 ? Slack::Possible : slack_of(left, right);
}

// `kept` is the side whose value passes a comparison. `out` may be one of the operands.
void combine_rows(const Binary& binary, ConstRow left, ConstRow right, Side kept, Row out) {
  for (std::size_t step = 0; step < out.size(); ++step) {
    if (!left.has(step) || !right.has(step)) {
      out.set(step, {});
    } else if (!is_comparison(binary.op)) {
      out.set(step, apply(binary.op, left[step], right[step]));
    } else if (const bool holds = compare(binary.op, left[step], right[step]); binary.returns_bool) {
      out.set(step, {holds ? 1.0 : 0.0});
    } else {
      out.set(step, holds ? (kept == Side::Left ? left : right)[step] : Value{});
    }
  }
}

Matrix with_scalar(const Binary& binary, Matrix vector, const Matrix& scalar, Side vector_side,
                   const Dialect& dialect) {
  if (result_slack(binary, vector, scalar) == Slack::Possible) vector.allow_slack();
  parallel_for(vector.rows(), row_cost(vector), [&](std::size_t index) {
    const ConstRow own = std::as_const(vector).row(index);
    const bool on_left = vector_side == Side::Left;
    combine_rows(binary, on_left ? own : scalar.row(0), on_left ? scalar.row(0) : own, vector_side, vector.row(index));
  });
  return drops_name(binary, dialect) || binary.returns_bool ? drop_names(std::move(vector)) : std::move(vector);
}

// At each step, how many of these rows have a value.
std::vector<std::uint32_t> presence(const Matrix& matrix, std::span<const std::size_t> rows) {
  std::vector<std::uint32_t> counts(matrix.steps());
  for (const std::size_t index : rows) {
    const ConstRow row = matrix.row(index);
    for (std::size_t step = 0; step < row.size(); ++step) counts[step] += row.has(step) ? 1 : 0;
  }
  return counts;
}

// Keeps the values of `subject` that have, or do not have, a match in `other`.
Matrix filter_by_match(Matrix subject, const Matrix& other, const Grouping& matching, bool keep_matched) {
  Groups groups(matching);
  groups.add_all(other.labels);
  std::vector<std::vector<std::uint32_t>> matched(groups.members.size());
  for (std::size_t index = 0; index < subject.rows(); ++index) {
    const std::size_t group = groups.find_or_add(subject.labels[index]);
    const bool known = group < matched.size();
    if (known && matched[group].empty()) matched[group] = presence(other, groups.members[group]);
    const Row row = subject.row(index);
    for (std::size_t step = 0; step < row.size(); ++step) {
      if ((known && matched[group][step] != 0) != keep_matched) row.set(step, {});
    }
  }
  return subject;
}

Matrix either(const Matrix& left, Matrix right, const Grouping& matching) {
  const Matrix unmatched = filter_by_match(std::move(right), left, matching, /*keep_matched=*/false);
  std::vector<Labels> labels = left.labels;
  labels.append_range(unmatched.labels);
  Matrix both(std::move(labels), left.steps(), slack_of(left, unmatched));
  for (std::size_t index = 0; index < both.rows(); ++index) {
    overlay(index < left.rows() ? left.row(index) : unmatched.row(index - left.rows()), both.row(index));
  }
  return merge_duplicates(std::move(both));
}

Labels result_labels(const Binary& binary, const Labels& many, const Labels& one, const Dialect& dialect) {
  Labels labels;
  for (const auto [name, value] : many) {
    const bool listed = std::ranges::contains(binary.matching.names, name);
    const bool matched_on = listed == (binary.matching.kind == Grouping::Kind::Only);
    if (name == kMetricName && drops_name(binary, dialect)) continue;
    if (binary.many != Binary::Many::Neither || matched_on) labels.append(name, value);
  }
  for (const std::string& name : binary.included) labels = labels.with(name, one.get(name));
  return binary.returns_bool ? labels.without_name() : labels;
}

// From each row's first value to its last. Series that come and go mostly miss each other altogether.
std::vector<Interval> lifetimes_of(const Matrix& matrix) {
  std::vector<Interval> lifetimes(matrix.rows());
  parallel_for(matrix.rows(), static_cast<double>(matrix.steps()), [&](std::size_t index) {
    const std::span<const double> values = matrix.row(index).values;
    const auto first = std::ranges::find_if_not(values, is_absent);
    const auto last = std::ranges::find_last_if_not(first, values.end(), is_absent).begin();
    if (first != values.end()) lifetimes[index] = {first - values.begin(), last - values.begin()};
  });
  return lifetimes;
}

bool meet(ConstRow left, ConstRow right, Interval steps) {
  for (std::int64_t step = steps.from; step <= steps.to; ++step) {
    if (left.has(static_cast<std::size_t>(step)) && right.has(static_cast<std::size_t>(step))) return true;
  }
  return false;
}

void require_one_at_a_time(const Matrix& matrix, const std::vector<std::vector<std::size_t>>& groups) {
  for (const std::vector<std::size_t>& rows : groups) {
    if (rows.size() > 1 && std::ranges::max(presence(matrix, rows)) > 1) {
      fail(ErrorCode::InvalidArgument, "several series match where only one may");
    }
  }
}

Matrix match_vectors(const Binary& binary, const Matrix& left, const Matrix& right, const Dialect& dialect) {
  const bool swapped = binary.many == Binary::Many::Right;
  const Matrix& many = swapped ? right : left;
  const Matrix& one = swapped ? left : right;
  if (many.rows() == 0) return many.pick({});
  Groups groups(binary.matching);
  groups.add_all(one.labels);
  require_one_at_a_time(one, groups.members);

  const std::vector<Interval> many_lives = lifetimes_of(many);
  const std::vector<Interval> one_lives = lifetimes_of(one);
  std::vector<std::pair<std::size_t, std::size_t>> pairs;
  std::vector<std::vector<std::size_t>> pairs_of_group(groups.members.size());
  for (std::size_t index = 0; index < many.rows(); ++index) {
    const std::size_t group = groups.find_or_add(many.labels[index]);
    for (const std::size_t partner : groups.members[group]) {
      if (!meet(many.row(index), one.row(partner), many_lives[index].intersection(one_lives[partner]))) continue;
      pairs_of_group[group].push_back(pairs.size());
      pairs.emplace_back(index, partner);
    }
  }

  const auto combine_pairs = [&](const Binary& how) {
    Matrix result(std::vector<Labels>(pairs.size()), many.steps(), result_slack(binary, left, right));
    parallel_for(pairs.size(), 100 + row_cost(many), [&](std::size_t index) {
      const auto [many_row, one_row] = pairs[index];
      result.labels[index] = result_labels(binary, many.labels[many_row], one.labels[one_row], dialect);
      combine_rows(how, left.row(swapped ? one_row : many_row), right.row(swapped ? many_row : one_row), Side::Left,
                   result.row(index));
    });
    if (binary.many == Binary::Many::Neither) require_one_at_a_time(result, pairs_of_group);
    return merge_duplicates(std::move(result));
  };
  // A sum has a value wherever both sides do, and so fails wherever an unfiltered match would.
  if (dialect.counts_filtered_matches && is_comparison(binary.op)) combine_pairs({.op = Operator::Add});
  return combine_pairs(binary);
}

}  // namespace

Matrix combine(const Expr& binary, Matrix left, Matrix right, const Dialect& dialect) {
  const auto& how = binary.get<Binary>();
  if (binary.args[1].type == Type::Scalar) return with_scalar(how, std::move(left), right, Side::Left, dialect);
  if (binary.args[0].type == Type::Scalar) return with_scalar(how, std::move(right), left, Side::Right, dialect);
  if (how.op == Operator::Or) return either(left, std::move(right), how.matching);
  if (is_set_operator(how.op)) return filter_by_match(std::move(left), right, how.matching, how.op == Operator::And);
  return match_vectors(how, left, right, dialect);
}

}  // namespace precis::promql
