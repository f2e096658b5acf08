#pragma once

#include <atomic>
#include <cstddef>
#include <memory>

namespace precis::promql {

// A claim on the MemoryBudget. A request has a thread to itself, so the claims of one thread are those of one request.
// Making one fails if it does not fit.
class Claim {
 public:
  Claim(std::size_t count, std::size_t bytes_each);
  Claim(const Claim& other) : Claim(other.bytes_, 1) {}
  Claim(Claim&&) = default;
  Claim& operator=(Claim other) noexcept;
  ~Claim();

  // Fails unless such a claim could be made.
  static void check(std::size_t count, std::size_t bytes_each) { const Claim trial(count, bytes_each); }

 private:
  std::shared_ptr<std::atomic<std::size_t>> claimed_;
  std::size_t bytes_;
};

}  // namespace precis::promql
