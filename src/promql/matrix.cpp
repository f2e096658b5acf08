#include "promql/matrix.h"

#include <boost/unordered/unordered_flat_map.hpp>

#include <algorithm>

#include <memory>

#include "base/parallel.h"

namespace precis::promql {

Matrix::Matrix(std::vector<Labels> row_labels, std::size_t steps, Slack slack)
    : labels(std::move(row_labels)), steps_(steps), claim_(rows(), steps * sizeof(Value)) {
  values_.assign(rows() * steps, kAbsent);
  if (slack == Slack::Possible) allow_slack();
}

bool Matrix::is_empty_row(std::size_t index) const { return std::ranges::all_of(row(index).values, is_absent); }

void Matrix::settle_slack() {
  if (std::ranges::all_of(slack_, [](double slack) { return slack == 0; })) slack_ = std::vector<double>();
}

Matrix Matrix::pick(std::span<const std::size_t> indexes) const {
  Matrix picked(std::vector<Labels>(indexes.size()), steps_, slack());
  for (std::size_t index = 0; index < indexes.size(); ++index) {
    picked.labels[index] = labels[indexes[index]];
    overlay(row(indexes[index]), picked.row(index));
  }
  return picked;
}

void overlay(ConstRow from, Row onto) {
  for (std::size_t step = 0; step < from.size(); ++step) {
    if (from.has(step)) onto.set(step, from[step]);
  }
}

Matrix merge_duplicates(Matrix matrix) {
  boost::unordered_flat_map<std::string_view, std::size_t> first_with;
  first_with.reserve(matrix.rows());
  std::vector<std::size_t> distinct;
  for (std::size_t index = 0; index < matrix.rows(); ++index) {
    const auto [first, is_new] = first_with.try_emplace(matrix.labels[index].bytes(), index);
    if (is_new) {
      distinct.push_back(index);
      continue;
    }
    const ConstRow from = std::as_const(matrix).row(index);
    const Row onto = matrix.row(first->second);
    for (std::size_t step = 0; step < from.size(); ++step) {
      if (from.has(step) && onto.has(step))
        fail(ErrorCode::InvalidArgument, "two series of a result have the same labels");
    }
    overlay(from, onto);
  }
  return distinct.size() == matrix.rows() ? std::move(matrix) : matrix.pick(distinct);
}

Matrix drop_names(Matrix matrix) {
  const auto name_of = [](const Labels& labels) { return labels.get(kMetricName); };
  const bool one_name = std::ranges::adjacent_find(matrix.labels, std::not_equal_to(), name_of) == matrix.labels.end();
  if (one_name && (matrix.rows() == 0 || name_of(matrix.labels.front()).empty())) return matrix;
  for (Labels& labels : matrix.labels) labels = labels.without_name();
  return one_name ? std::move(matrix) : merge_duplicates(std::move(matrix));
}

Rows rows_of(Matrix matrix) {
  const auto shared = std::make_shared<const Matrix>(std::move(matrix));
  Rows rows{.labels = {}, .slack = shared->slack(), .nanoseconds_each = static_cast<double>(shared->steps())};
  for (const Labels& labels : shared->labels) rows.labels.push_back(&labels);
  rows.fill = [shared](std::size_t index, Row row) { overlay(shared->row(index), row); };
  return rows;
}

Matrix materialize(const Rows& rows, std::size_t steps) {
  Matrix matrix(std::vector<Labels>(rows.labels.size()), steps, rows.slack);
  parallel_for(matrix.rows(), rows.nanoseconds_each, [&](std::size_t index) {
    matrix.labels[index] = rows.drops_name ? rows.labels[index]->without_name() : *rows.labels[index];
    rows.fill(index, matrix.row(index));
  });
  matrix.settle_slack();
  return matrix;
}

}  // namespace precis::promql
