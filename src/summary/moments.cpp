#include "summary/moments.h"

#include "summary/compensated.h"

namespace precis::summary {

void Moments::add(Samples batch) {
  if (batch.empty()) return;
  Moments part;
  part.origin_ = batch.front().time;
  part.range_.add(batch);
  Compensated values;
  for (const auto& [time, value] : batch) {
    part.mean_time_ += seconds(time - part.origin_);
    values.add(value);
  }
  part.mean_time_ /= static_cast<double>(batch.size());
  part.mean_value_ = values.value() / static_cast<double>(batch.size());
  for (const auto& [time, value] : batch) {
    const double time_offset = seconds(time - part.origin_) - part.mean_time_;
    const double value_offset = value - part.mean_value_;
    part.time_spread_ += time_offset * time_offset;
    part.value_spread_ += value_offset * value_offset;
    part.joint_spread_ += time_offset * value_offset;
  }
  merge(part);
}

// The pairwise update of Chan, Golub and LeVeque.
void Moments::merge(const Moments& later) {
  if (later.count() == 0) return;
  if (count() == 0) {
    *this = later;
    return;
  }
  const double share = static_cast<double>(later.count()) / static_cast<double>(count() + later.count());
  const double weight = static_cast<double>(count()) * share;
  const double time_gap = later.mean_time_since(origin_) - mean_time_;
  const double value_gap = later.mean_value_ - mean_value_;
  time_spread_ += later.time_spread_ + (time_gap * time_gap * weight);
  value_spread_ += later.value_spread_ + (value_gap * value_gap * weight);
  joint_spread_ += later.joint_spread_ + (time_gap * value_gap * weight);
  mean_time_ += time_gap * share;
  mean_value_ += value_gap * share;
  range_.merge(later.range_);
}

}  // namespace precis::summary
