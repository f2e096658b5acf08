#include "promql/claim.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace precis::promql {
namespace {

std::atomic<std::size_t> limit = std::size_t{1} << 30;

}  // namespace

Claim::Claim(std::size_t count, std::size_t bytes_each) : bytes_(count * bytes_each) {
  thread_local const auto claimed = std::make_shared<std::atomic<std::size_t>>(0);
  if (count > limit / std::max<std::size_t>(bytes_each, 1) || *claimed + bytes_ > limit) {
    fail(ErrorCode::TooLarge, "the query's intermediate results do not fit in the memory limit");
  }
  claimed_ = claimed;
  *claimed_ += bytes_;
}

Claim& Claim::operator=(Claim other) noexcept {
  std::swap(claimed_, other.claimed_);
  std::swap(bytes_, other.bytes_);
  return *this;
}

Claim::~Claim() {
  if (claimed_) *claimed_ -= bytes_;
}

void Claim::set_limit(std::size_t bytes) { limit = bytes; }

}  // namespace precis::promql
