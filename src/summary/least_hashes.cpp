#include "summary/least_hashes.h"

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <ranges>

namespace precis::summary {

void LeastHashes::add(std::span<const Hash> batch) {
  std::array<Hash, 512> candidates;
  for (const auto part : batch | std::views::chunk(candidates.size())) {
    const Hash greatest = bound();
    std::size_t found = 0;
    for (const Hash hash : part) {
      candidates[found] = hash;
      found += static_cast<std::size_t>(hash <= greatest);
    }
    waiting_.append_range(std::span(candidates).first(found));
    if (waiting_.size() >= limit_) settle();
  }
}

void LeastHashes::merge(const LeastHashes& other) {
  if (&other == this) return;
  waiting_.insert(waiting_.end(), other.hashes_.begin(), std::ranges::upper_bound(other.hashes_, bound()));
  if (waiting_.size() >= limit_) settle();
  add(other.waiting_);
}

LeastHashes LeastHashes::settled() const {
  LeastHashes copy = *this;
  copy.settle();
  return copy;
}

void LeastHashes::settle() {
  if (waiting_.empty()) return;
  if (!std::ranges::is_sorted(waiting_)) hwy::VQSort(waiting_.data(), waiting_.size(), hwy::SortAscending());
  const std::span<const Hash> others(waiting_.begin(), std::ranges::unique(waiting_).begin());
  // With no branch on the hashes, which would be unpredictable.
  std::vector<Hash> merged(std::min(limit_, hashes_.size() + others.size()));
  std::size_t own = 0;
  std::size_t other = 0;
  std::size_t size = 0;
  while (size < merged.size() && own < hashes_.size() && other < others.size()) {
    const Hash least = merged[size++] = std::min(hashes_[own], others[other]);
    own += static_cast<std::size_t>(hashes_[own] == least);
    other += static_cast<std::size_t>(others[other] == least);
  }
  const std::span<const Hash> rest = own < hashes_.size() ? std::span(hashes_).subspan(own) : others.subspan(other);
  const std::size_t taken = std::min(rest.size(), merged.size() - size);
  merged.resize(size);
  merged.append_range(rest.first(taken));
  hashes_ = std::move(merged);
  waiting_ = std::vector<Hash>();
}

void LeastHashes::read(Decoder& decoder) {
  hashes_ = decoder.array<Hash>();
  decoder.require(
      hashes_.size() <= limit_ && std::ranges::adjacent_find(hashes_, std::greater_equal()) == hashes_.end(),
      "its hashes are too many or out of order");
}

}  // namespace precis::summary
