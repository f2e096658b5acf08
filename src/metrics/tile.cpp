#include "metrics/tile.h"

#include <algorithm>

#include "base/size.h"
#include "metrics/reply.h"

namespace precis::metrics {

void Tile::store(std::size_t first, promql::ConstRow from) {
  if (!slack_ && std::ranges::any_of(from.slack, std::identity())) slack_ = std::make_unique<Values>();
  const promql::Row own{values_, slack_ ? *slack_ : std::span<double>()};
  for (std::size_t step = 0; step < from.size(); ++step) own.set(first + step, from[step]);
  unprint(first);
}

void Tile::clear(std::size_t first, std::size_t count) {
  std::ranges::fill(std::span(values_).subspan(first, count), promql::kAbsent);
  if (slack_) std::ranges::fill(std::span(*slack_).subspan(first, count), 0);
  unprint(first);
}

promql::ConstRow Tile::row(std::size_t first, std::size_t count) const {
  return promql::ConstRow{values_, slack_ ? *slack_ : std::span<const double>()}.part(first, count);
}

bool Tile::empty() const { return std::ranges::all_of(values_, promql::is_absent); }

void Tile::unprint(std::size_t first) {
  if (first >= printed_) return;
  printed_ = first;
  text_.resize(offsets_[first]);
  deflated_.clear();
}

void Tile::print(const promql::Grid& steps, std::size_t end) {
  thread_local std::string added;
  added.clear();
  for (; printed_ < end; ++printed_) {
    if (!promql::is_absent(values_[printed_])) append_point(added, steps.at(printed_), values_[printed_]);
    offsets_[printed_ + 1] = static_cast<std::uint16_t>(text_.size() + added.size());
  }
  text_ += added;
  if (printed_ == kSteps) text_.shrink_to_fit();
}

std::size_t Tile::bytes() const {
  constexpr std::size_t kNodeBytes = 48;
  return allocated_bytes(sizeof(Tile) + kNodeBytes) + allocated_bytes(text_.capacity()) +
         allocated_bytes(deflated_.capacity()) + (slack_ ? sizeof(Values) : 0);
}

}  // namespace precis::metrics
