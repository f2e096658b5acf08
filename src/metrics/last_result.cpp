#include "metrics/last_result.h"

namespace precis::metrics {

std::optional<promql::Matrix> LastResult::find(Time time, std::size_t root) const {
  if (time_ != time) return std::nullopt;
  promql::Matrix result(labels_, 1, slack_);
  for (std::size_t row = 0; row < values_.size(); ++row) result.row(row).set(0, values_[row]);
  result.notes = notes_;
  for (promql::Note& note : result.notes) note.node += root;
  return result;
}

void LastResult::store(Time time, const promql::Matrix& result, std::size_t root) {
  time_ = time;
  labels_ = result.labels;
  slack_ = result.slack();
  values_.clear();
  std::size_t bytes = sizeof *this;
  for (std::size_t row = 0; row < result.rows(); ++row) {
    values_.push_back(result.row(row)[0]);
    bytes += sizeof(promql::Labels) + labels_[row].bytes().size() + sizeof(promql::Value);
  }
  notes_ = result.notes;
  for (promql::Note& note : notes_) note.node -= root;
  memory.set(bytes);
}

void LastResult::invalidate(const Change& /*change*/) {
  const std::scoped_lock lock(mutex);
  time_.reset();
}

}  // namespace precis::metrics
