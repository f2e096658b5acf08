#pragma once

#include <string>
#include <unordered_map>

#include "summary/count_min_heap.h"

namespace precis::tables {

// A CountMinHeap, which knows keys by their hashes, with the text of those that it may return.
class TopKeys {
 public:
  struct Input {
    std::string key;
    double weight;
  };
  static constexpr summary::SketchFamily kFamily = summary::SketchFamily::CountMinHeap;

  explicit TopKeys(summary::Shape shape) : weights_(shape) {}

  // Fails on a weight that is negative or not finite.
  void add(std::span<const Input> batch);
  void merge(const TopKeys& other);

  // Heaviest first. Fails as undecided if too few keys stand out to fill the places.
  std::vector<Input> top(std::size_t places) const;

  summary::Shape shape() const { return weights_.shape(); }
  std::string encode() const;
  static Result<TopKeys> decode(std::string_view encoded);

 private:
  explicit TopKeys(summary::CountMinHeap weights) : weights_(std::move(weights)) {}
  std::vector<summary::Weighted> candidates() const { return weights_.top(texts_.size()); }
  void forget_losers();

  summary::CountMinHeap weights_;
  std::unordered_map<summary::Hash, std::string> texts_;
};

}  // namespace precis::tables
