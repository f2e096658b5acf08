#pragma once

#include "summary/least_hashes.h"

namespace precis::summary {

// A distinct count with a relative error: HyperLogLog, with Ertl's estimator, which reads the registers alone and needs
// no table of corrections. The width is the number of registers, a power of two.
//
// It is exact while the hashes take less room than the registers would. The same keys give the same estimate in any
// order of merges.
class Hll {
 public:
  using Input = Hash;
  static constexpr SketchFamily kFamily = SketchFamily::Hll;

  explicit Hll(Shape shape) : shape_(checked_shape(kFamily, shape)), few_(2 * few_limit()) {}

  void add(std::span<const Hash> batch);
  void merge(const Hll& other);
  // With no copy of the other, and no look at its checksum. Until there are registers, its hashes go to `deferred`, for
  // the caller to `add` all at once.
  void merge_encoded(std::string_view encoded, std::vector<Hash>& deferred);

  double distinct() const;

  bool has_registers() const { return !registers_.empty(); }
  Shape shape() const { return shape_; }
  std::size_t count() const { return count_; }
  std::size_t bytes() const { return sizeof *this + few_.heap_bytes() + registers_.capacity(); }
  std::string encode() const;
  static Result<Hll> decode(std::string_view encoded);

 private:
  void insert(std::span<const Hash> batch);
  void use_registers();
  std::size_t few_limit() const { return shape_.width / sizeof(Hash); }
  // The most that a register can hold.
  int top_rank() const { return 64 - std::countr_zero(shape_.width) + 1; }

  Shape shape_;
  std::uint64_t count_ = 0;
  LeastHashes few_;  // All the hashes, until there are registers. It has room for one more batch.
  std::vector<std::uint8_t> registers_;
};
static_assert(Sketch<Hll>);

}  // namespace precis::summary
