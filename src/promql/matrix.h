#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "promql/ast.h"
#include "promql/claim.h"
#include "promql/labels.h"
#include "promql/value.h"

namespace precis::promql {

// The values of one series at each step. `slack` is empty if none of them can have any.
template <class Double>
struct RowView {
  std::span<Double> values;
  std::span<Double> slack{};

  std::size_t size() const { return values.size(); }
  bool has(std::size_t step) const { return !is_absent(values[step]); }
  Value operator[](std::size_t step) const { return {values[step], slack.empty() ? 0 : slack[step]}; }
  void set(std::size_t step, Value value) const {
    values[step] = value.value;
    if (!slack.empty()) slack[step] = value.slack;
  }
  RowView part(std::size_t first, std::size_t count) const {
    return {values.subspan(first, count), slack.empty() ? slack : slack.subspan(first, count)};
  }
};
using Row = RowView<double>;
using ConstRow = RowView<const double>;

enum class Slack : std::uint8_t { None, Possible };

// An annotation that the upstream would add to its reply if any of these steps is in the range.
struct Note {
  NoteStyle::Kind kind;
  std::string text;  // Empty if precis cannot word it.
  std::size_t node;  // The id of the expression that it points at.
  std::vector<std::uint8_t> steps;
};

// An instant vector at each step of a grid: a row for each series. A scalar is one row with no labels.
class Matrix {
 public:
  // Every value starts absent. Fails if it does not fit in the memory limit.
  Matrix(std::vector<Labels> row_labels, std::size_t steps, Slack slack);

  std::size_t rows() const { return labels.size(); }
  std::size_t steps() const { return steps_; }
  Slack slack() const { return slack_.empty() ? Slack::None : Slack::Possible; }
  Row row(std::size_t index) { return Row{values_, slack_}.part(index * steps_, steps_); }
  ConstRow row(std::size_t index) const { return ConstRow{values_, slack_}.part(index * steps_, steps_); }
  bool is_empty_row(std::size_t index) const;

  void allow_slack() { slack_.resize(values_.size()); }
  // Frees the slack if it is all zero.
  void settle_slack();
  // These rows, in this order.
  Matrix pick(std::span<const std::size_t> indexes) const;

  std::vector<Labels> labels;
  std::vector<Note> notes;

 private:
  std::size_t steps_;
  Claim claim_;
  std::vector<double> values_;
  std::vector<double> slack_;
};

inline Slack slack_of(const Matrix& left, const Matrix& right) { return std::max(left.slack(), right.slack()); }

// Copies the values that are present.
void overlay(ConstRow from, Row onto);

// For MetricsQL, in which NaN is no value.
inline void drop_nan(Row row) {
  std::ranges::replace_if(row.values, [](double value) { return std::isnan(value); }, kAbsent);
}

// Joins rows that have the same labels. Fails, as the upstream does, if two of them have a value at one step.
Matrix merge_duplicates(Matrix matrix);
Matrix drop_names(Matrix matrix);

// Rows that are computed on demand, so that an aggregate never holds all of its input.
struct Rows {
  std::vector<const Labels*> labels;
  bool drops_name = false;
  Slack slack = Slack::None;
  double nanoseconds_each = 0;
  // Sets the values that are present, in a row that starts absent. Called from several threads at once.
  std::function<void(std::size_t, Row)> fill{};
};

Rows rows_of(Matrix matrix);
Matrix materialize(const Rows& rows, std::size_t steps);

}  // namespace precis::promql
