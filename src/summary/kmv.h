#pragma once

#include "summary/least_hashes.h"

namespace precis::summary {

// A distinct count with a relative error, from the k smallest hashes. The width is k.
//
// It is exact below k distinct keys. The same keys give the same estimate in any order of merges.
class Kmv {
 public:
  using Input = Hash;
  static constexpr SketchFamily kFamily = SketchFamily::Kmv;

  explicit Kmv(Shape shape) : shape_(checked_shape(kFamily, shape)), least_(shape.width) {}

  void add(std::span<const Hash> batch) {
    least_.add(batch);
    count_ += batch.size();
  }
  void merge(const Kmv& other) {
    require_same_shape(kFamily, shape_, other.shape_);
    least_.merge(other.least_);
    count_ += other.count_;
  }

  double distinct() const {
    const LeastHashes least = least_.settled();
    const auto kept = static_cast<double>(least.sorted().size());
    return least.full() ? (kept - 1) * 0x1p64 / static_cast<double>(least.sorted().back()) : kept;
  }

  Shape shape() const { return shape_; }
  std::size_t count() const { return count_; }
  std::size_t bytes() const { return sizeof *this + least_.heap_bytes(); }

  std::string encode() const {
    Encoder encoder(kFamily, shape_);
    encoder.number(count_);
    least_.settled().write(encoder);
    return encoder.finish();
  }
  static Result<Kmv> decode(std::string_view encoded) {
    return decode_with<Kmv>(encoded, [](Decoder& decoder, Kmv& sketch) {
      sketch.count_ = decoder.number();
      sketch.least_.read(decoder);
    });
  }

 private:
  Shape shape_;
  std::uint64_t count_ = 0;
  LeastHashes least_;
};
static_assert(Sketch<Kmv>);

}  // namespace precis::summary
