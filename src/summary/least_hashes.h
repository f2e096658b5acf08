#pragma once

#include <span>
#include <vector>

#include "summary/encoding.h"

namespace precis::summary {

// The smallest distinct hashes that it has been given, up to a limit. They do not depend on the order of the input.
class LeastHashes {
 public:
  explicit LeastHashes(std::size_t limit) : limit_(limit) {}

  void add(std::span<const Hash> batch);
  void merge(const LeastHashes& other);
  void clear() { *this = LeastHashes(limit_); }

  // Taking new hashes in costs a pass over the kept ones, so they wait until they are about as many, or until this
  // call.
  void settle();
  LeastHashes settled() const;
  // These three need it settled.
  bool full() const { return hashes_.size() == limit_; }
  const std::vector<Hash>& sorted() const { return hashes_; }
  void write(Encoder& encoder) const { encoder.array(hashes_); }

  void read(Decoder& decoder);
  std::size_t heap_bytes() const { return (hashes_.capacity() + waiting_.capacity()) * sizeof(Hash); }

 private:
  Hash bound() const { return full() ? hashes_.back() : ~Hash{0}; }

  std::size_t limit_;
  std::vector<Hash> hashes_;
  std::vector<Hash> waiting_;
};

}  // namespace precis::summary
