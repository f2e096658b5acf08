#include "tables/top_keys.h"

#include <xxhash.h>

namespace precis::tables {
namespace {

summary::Hash hash_of(std::string_view key) { return XXH3_64bits(key.data(), key.size()); }

void put_text(std::string& out, std::string_view text) {
  put_varint(out, text.size());
  out += text;
}

std::string_view take_text(std::string_view& in) {
  const std::uint64_t size = take_varint(in);
  if (size > in.size()) fail(ErrorCode::Corrupt, "an encoded text is cut short");
  return std::exchange(in, in.substr(size)).substr(0, size);
}

}  // namespace

void TopKeys::add(std::span<const Input> batch) {
  std::vector<summary::Weighted> hashed;
  for (const Input& input : batch) {
    hashed.push_back({hash_of(input.key), input.weight});
    texts_.try_emplace(hashed.back().key, input.key);
  }
  weights_.add(hashed);
  forget_losers();
}

void TopKeys::merge(const TopKeys& other) {
  weights_.merge(other.weights_);
  texts_.insert(other.texts_.begin(), other.texts_.end());
  forget_losers();
}

void TopKeys::forget_losers() {
  // The sketch has at most twice its width of candidates.
  if (texts_.size() <= 16 * std::size_t{shape().width}) return;
  std::unordered_map<summary::Hash, std::string> kept;
  for (const summary::Weighted candidate : candidates()) kept.insert(texts_.extract(candidate.key));
  texts_ = std::move(kept);
}

std::vector<TopKeys::Input> TopKeys::top(std::size_t places) const {
  std::vector<Input> heaviest;
  for (const auto [key, weight] : weights_.top(places)) heaviest.push_back({texts_.at(key), weight});
  if (heaviest.size() < places) fail(ErrorCode::Undecided, "too few keys stand out to fill the places");
  return heaviest;
}

// The sketch's own encoding, which carries the version, and then each candidate's text.
std::string TopKeys::encode() const {
  std::string out;
  put_text(out, weights_.encode());
  for (const summary::Weighted candidate : candidates()) put_text(out, texts_.at(candidate.key));
  return out;
}

Result<TopKeys> TopKeys::decode(std::string_view encoded) {
  return attempt([&] {
    TopKeys keys(value_or_fail(summary::CountMinHeap::decode(take_text(encoded))));
    while (!encoded.empty()) {
      const std::string_view text = take_text(encoded);
      keys.texts_.emplace(hash_of(text), text);
    }
    return keys;
  });
}

}  // namespace precis::tables
