#include "summary/hll.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>

#include "summary/lanes.h"

namespace precis::summary {
namespace {

// Ertl's sigma: what the empty registers, this share of all, add to the estimate's divisor.
double empty_term(double share) {
  double sum = share;
  for (double weight = 1, before = -1; sum != before; weight *= 2) {
    share *= share;
    before = std::exchange(sum, sum + (share * weight));
  }
  return sum;
}

// The hashes need not be aligned.
void raise_ranks(std::span<std::uint8_t> registers, std::span<const std::byte> hashes) {
  const int index_bits = std::countr_zero(registers.size());
  for (std::size_t place = 0; place < hashes.size(); place += sizeof(Hash)) {
    Hash hash = 0;
    std::memcpy(&hash, &hashes[place], sizeof hash);
    const Hash last_rank = Hash{1} << (64 - index_bits);
    std::uint8_t& held = registers[hash >> (64 - index_bits)];
    held = std::max(held, static_cast<std::uint8_t>(std::countr_zero(hash | last_rank) + 1));
  }
}

}  // namespace

void Hll::add(std::span<const Hash> batch) {
  count_ += batch.size();
  insert(batch);
}

void Hll::insert(std::span<const Hash> batch) {
  // Each register in use stands for another hash, so enough of them show without a sort that the hashes are not few.
  if (registers_.empty() && batch.size() >= few_limit()) {
    registers_.resize(shape_.width);
    raise_ranks(registers_, std::as_bytes(batch));
    if (shape_.width - count_empty(registers_) >= few_limit()) return use_registers();
    registers_ = std::vector<std::uint8_t>();
  }
  while (registers_.empty() && !batch.empty()) {
    const std::span part = batch.first(std::min(batch.size(), few_limit()));
    few_.add(part);
    few_.settle();
    batch = batch.subspan(part.size());
    if (few_.sorted().size() >= few_limit()) use_registers();
  }
  raise_ranks(registers_, std::as_bytes(batch));
}

void Hll::use_registers() {
  registers_.resize(shape_.width);
  raise_ranks(registers_, std::as_bytes(std::span(few_.sorted())));
  few_.clear();
}

void Hll::merge(const Hll& other) {
  require_same_shape(kFamily, shape_, other.shape_);
  count_ += other.count_;
  if (other.registers_.empty()) return insert(std::vector(other.few_.sorted()));
  if (registers_.empty()) use_registers();
  keep_greater(registers_, other.registers_);
}

void Hll::merge_encoded(std::string_view encoded, std::vector<Hash>& deferred) {
  Decoder decoder(kFamily, encoded, Decoder::Check::FormOnly);
  require_same_shape(kFamily, shape_, decoder.shape());
  const std::uint64_t count = decoder.number();
  const std::string_view hashes = decoder.array_bytes<Hash>();
  const std::string_view registers = decoder.array_bytes<std::uint8_t>();
  decoder.require(registers.empty() || registers.size() == shape_.width, "its registers do not fit its shape");
  decoder.finish();
  count_ += count;
  if (registers_.empty() && registers.empty()) {
    const std::size_t before = deferred.size();
    deferred.resize(before + (hashes.size() / sizeof(Hash)));
    hashes.copy(reinterpret_cast<char*>(deferred.data() + before), hashes.size());
    count_ -= deferred.size() - before;
    return;
  }
  if (registers_.empty()) use_registers();
  raise_ranks(registers_, std::as_bytes(std::span(hashes)));
  keep_greater(registers_, {reinterpret_cast<const std::uint8_t*>(registers.data()), registers.size()});
}

double Hll::distinct() const {
  if (registers_.empty()) return static_cast<double>(few_.sorted().size());
  // With 64-bit hashes no register is ever near its top, so that end needs no term of its own.
  const double size = shape_.width;
  const auto empty = static_cast<double>(count_empty(registers_));
  return size * size /
         (2 * std::numbers::ln2 * (sum_of_halvings(registers_) - empty + (size * empty_term(empty / size))));
}

std::string Hll::encode() const {
  Encoder encoder(kFamily, shape_);
  encoder.number(count_);
  few_.write(encoder);
  encoder.array(registers_);
  return encoder.finish();
}

Result<Hll> Hll::decode(std::string_view encoded) {
  return decode_with<Hll>(encoded, [](Decoder& decoder, Hll& sketch) {
    sketch.count_ = decoder.number();
    sketch.few_.read(decoder);
    const auto& registers = sketch.registers_ = decoder.array<std::uint8_t>();
    const bool dense = registers.size() == sketch.shape_.width && sketch.few_.sorted().empty() &&
                       std::ranges::max(registers) > 0 && std::ranges::max(registers) <= sketch.top_rank();
    decoder.require(registers.empty() ? sketch.few_.sorted().size() < sketch.few_limit() : dense,
                    "its registers do not fit its shape");
  });
}

}  // namespace precis::summary
