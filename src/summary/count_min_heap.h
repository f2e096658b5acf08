#pragma once

#include "summary/frequency_sketch.h"

namespace precis::summary {

// The heaviest keys: a Count-Min for their weights, and beside it the keys that may be among them. The width is the
// Count-Min's, and also the number of such candidates.
//
// Candidates are kept as Misra and Gries keep them, which, unlike a heap of estimates, loses nothing in a merge: what
// has been cut from any key is less than a share of 1 / width of all the weight. That also caps the Count-Min's
// estimates. So with an error of e = 1 / width, as a share of the L1 norm, it is certain that each returned weight is
// at most e too high, and that no key that is left out outweighs a returned one by more than e. If fewer keys are
// returned than were asked for, each key that is left out weighs at most e.
class CountMinHeap {
 public:
  using Input = Weighted;
  static constexpr SketchFamily kFamily = SketchFamily::CountMinHeap;

  explicit CountMinHeap(Shape shape) : weights_(checked_shape(kFamily, shape)) {}

  void add(std::span<const Weighted> batch);
  void merge(const CountMinHeap& other);

  // Heaviest first.
  std::vector<Weighted> top(std::size_t how_many) const;

  Shape shape() const { return weights_.shape(); }
  std::size_t count() const { return weights_.count(); }
  std::size_t bytes() const {
    return weights_.bytes() + sizeof(Weights) + (candidates_.bucket_count() * (sizeof(Weighted) + 1));
  }
  std::string encode() const;
  static Result<CountMinHeap> decode(std::string_view encoded);

 private:
  void nominate(std::span<const Weighted> batch);

  CountMin weights_;
  Weights candidates_;  // With weights that are never too high, and too low by `cut_` at most.
  double cut_ = 0;
};
static_assert(Sketch<CountMinHeap>);

}  // namespace precis::summary
