#include "summary/hll.h"

#include <algorithm>
#include <cmath>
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

}  // namespace

void Hll::add(std::span<const Hash> batch) {
  count_ += batch.size();
  insert(batch);
}

void Hll::insert(std::span<const Hash> batch) {
  while (registers_.empty() && !batch.empty()) {
    const std::span part = batch.first(std::min(batch.size(), few_limit()));
    few_.add(part);
    few_.settle();
    batch = batch.subspan(part.size());
    if (few_.sorted().size() >= few_limit()) use_registers();
  }
  const int index_bits = std::countr_zero(shape_.width);
  const Hash last_rank = Hash{1} << (64 - index_bits);
  std::uint8_t* const registers = registers_.data();
  for (const Hash hash : batch) {
    std::uint8_t& held = registers[hash >> (64 - index_bits)];
    held = std::max(held, static_cast<std::uint8_t>(std::countr_zero(hash | last_rank) + 1));
  }
}

void Hll::use_registers() {
  registers_.resize(shape_.width);
  insert(few_.sorted());
  few_.clear();
}

void Hll::merge(const Hll& other) {
  require_same_shape(kFamily, shape_, other.shape_);
  count_ += other.count_;
  if (other.registers_.empty()) return insert(std::vector(other.few_.sorted()));
  if (registers_.empty()) use_registers();
  keep_greater(registers_, other.registers_);
}

double Hll::distinct() const {
  if (registers_.empty()) return static_cast<double>(few_.sorted().size());
  std::array<double, 64> holding{};
  for (const std::uint8_t rank : registers_) ++holding[rank];
  // With 64-bit hashes no register is ever near its top, so that end needs no term of its own.
  double divisor = 0;
  for (auto rank = static_cast<std::size_t>(top_rank()); rank > 0; --rank) divisor = (divisor + holding[rank]) / 2;
  const double size = shape_.width;
  return size * size / (2 * std::numbers::ln2 * (divisor + (size * empty_term(holding[0] / size))));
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
