#include "promql/claim.h"

#include <limits>
#include <utility>

#include "promql/memory_budget.h"

namespace precis::promql {

Claim::Claim(std::size_t count, std::size_t bytes_each) {
  if (__builtin_mul_overflow(count, bytes_each, &bytes_)) bytes_ = std::numeric_limits<std::size_t>::max();
  thread_local const auto claimed = std::make_shared<std::atomic<std::size_t>>(0);
  MemoryBudget::take(bytes_, *claimed);
  claimed_ = claimed;
  *claimed_ += bytes_;
}

Claim& Claim::operator=(Claim other) noexcept {
  std::swap(claimed_, other.claimed_);
  std::swap(bytes_, other.bytes_);
  return *this;
}

Claim::~Claim() {
  if (!claimed_) return;
  *claimed_ -= bytes_;
  MemoryBudget::give_back(bytes_);
}

}  // namespace precis::promql
