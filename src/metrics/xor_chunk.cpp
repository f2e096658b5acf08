#include "metrics/xor_chunk.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <string>

#include "base/error.h"
#include "base/varint.h"

namespace precis::metrics {
namespace {

// The width of a time field, by the number of ones that announce it.
constexpr std::array<unsigned, 5> kTimeWidths{0, 14, 17, 20, 64};

[[noreturn]] void corrupt() { fail(ErrorCode::Corrupt, "a chunk of samples is corrupt"); }

// Time moves forward, and not so far that it could wrap around.
std::uint64_t checked_gap(std::uint64_t gap) {
  if (gap - 1 > 2 * kLatest) corrupt();
  return gap;
}

class BitReader {
 public:
  BitReader(const char* data, std::size_t position) : data_(data), position_(position) {}

  std::size_t position() const { return position_; }
  void skip(unsigned bits) { position_ += bits; }

  // The next 57 bits or more, at the top of the word.
  std::uint64_t peek() const {
    std::uint64_t word = 0;
    std::memcpy(&word, data_ + (position_ / 8), sizeof word);
    return std::byteswap(word) << position_ % 8;
  }

  // From 1 to 64 bits.
  std::uint64_t read(unsigned bits) {
    std::uint64_t word = peek();
    if (bits > 57) [[unlikely]] {
      word |=
          static_cast<std::uint64_t>(static_cast<std::uint8_t>(data_[(position_ / 8) + 8])) >> (8 - (position_ % 8));
    }
    skip(bits);
    return word >> (64 - bits);
  }

 private:
  const char* data_;
  std::size_t position_;
};

class BitWriter {
 public:
  explicit BitWriter(std::string& out) : out_(out) {}

  // A whole number of bytes is in the string at once. `finish` pads the last one.
  void write(std::uint64_t value, unsigned bits) {
    if (bits > 32) write(value >> 32, std::exchange(bits, 32) - 32);
    pending_ = pending_ << bits | (value & ((1ULL << bits) - 1));
    for (count_ += bits; count_ >= 8; count_ -= 8) out_ += static_cast<char>(pending_ >> (count_ - 8));
  }
  void finish() { write(0, 7); }

 private:
  std::string& out_;
  std::uint64_t pending_ = 0;
  unsigned count_ = 0;
};

// The bits of a value that may differ from the value before.
struct BitWindow {
  unsigned width = 0;
  unsigned shift = 0;
};

[[gnu::always_inline]] inline std::uint64_t read_time_change(BitReader& bits) {
  const auto ones = static_cast<unsigned>(std::min(std::countl_one(bits.peek()), 4));
  bits.skip(std::min(ones + 1, 4U));
  if (ones == 0) return 0;
  const unsigned width = kTimeWidths[ones];
  const std::uint64_t field = bits.read(width);
  // Not quite two's complement: exactly half the range is positive.
  return width < 64 && field > 1ULL << (width - 1) ? field - (1ULL << width) : field;
}

[[gnu::always_inline]] inline std::uint64_t read_value_change(BitReader& bits, BitWindow& window) {
  if (bits.read(1) == 0) return 0;
  if (bits.read(1) != 0) {
    const auto leading = static_cast<unsigned>(bits.read(5));
    window.width = static_cast<unsigned>((bits.read(6) - 1) & 63) + 1;
    if (leading + window.width > 64) corrupt();
    window.shift = 64 - leading - window.width;
  }
  return bits.read(window.width) << window.shift;
}

void write_time_change(BitWriter& bits, std::int64_t change) {
  unsigned ones = change == 0 ? 0 : 1;
  while (ones != 0 && ones < 4 && std::abs(change) >= std::int64_t{1} << (kTimeWidths[ones] - 1)) ++ones;
  bits.write(ones == 4 ? 0b1111 : ((1U << ones) - 1) << 1, std::min(ones + 1, 4U));
  bits.write(static_cast<std::uint64_t>(change), kTimeWidths[ones]);
}

void write_value_change(BitWriter& bits, std::uint64_t changed, BitWindow& window) {
  if (changed == 0) {
    bits.write(0, 1);
    return;
  }
  const auto leading = static_cast<unsigned>(std::min(std::countl_zero(changed), 31));
  const auto trailing = static_cast<unsigned>(std::countr_zero(changed));
  if (trailing >= window.shift && 64 - leading <= window.width + window.shift) {
    bits.write(0b10, 2);
  } else {
    window = {64 - leading - trailing, trailing};
    bits.write(0b11 << 11 | leading << 6 | window.width % 64, 13);
  }
  bits.write(changed >> window.shift, window.width);
}

}  // namespace

XorChunk::XorChunk(Interval times, std::string_view encoded)
    : times_(times),
      data_(std::make_unique_for_overwrite<char[]>(encoded.size() + kPadding)),
      size_(static_cast<std::uint32_t>(encoded.size())) {
  std::fill_n(std::ranges::copy(encoded, data_.get()).out, kPadding, '\0');
  count_ = static_cast<std::uint32_t>(BitReader(data_.get(), 0).read(16));
  // A sample takes at least two bits.
  if (count_ == 0 || count_ > 4 * encoded.size() || encoded.size() < 11 || times.empty() || !kAllTime.contains(times))
    corrupt();
}

XorChunk XorChunk::encode(Samples samples) {
  const auto bits_of = [&](std::size_t index) { return std::bit_cast<std::uint64_t>(samples[index].value); };
  thread_local std::string out;
  out.clear();
  BitWriter bits(out);
  bits.write(samples.size(), 16);
  const Time first = samples.front().time;
  put_varint(out, (static_cast<std::uint64_t>(first) << 1) ^ static_cast<std::uint64_t>(first >> 63));
  bits.write(bits_of(0), 64);
  BitWindow window;
  Millis gap = 0;
  for (std::size_t index = 1; index < samples.size(); ++index) {
    const Millis previous_gap = std::exchange(gap, samples[index].time - samples[index - 1].time);
    if (index == 1) {
      put_varint(out, static_cast<std::uint64_t>(gap));
    } else {
      write_time_change(bits, gap - previous_gap);
    }
    write_value_change(bits, bits_of(index) ^ bits_of(index - 1), window);
  }
  bits.finish();
  return {{first, samples.back().time}, out};
}

void XorChunk::decode(Interval span, std::vector<Sample>& out) const {
  std::string_view head = encoded().substr(2);
  const std::uint64_t zigzag = take_varint(head);
  // Unsigned, so that garbage wraps around instead of overflowing.
  std::uint64_t time = (zigzag >> 1) ^ -(zigzag & 1);
  if (head.size() < 8 || static_cast<Time>(time) != times_.from) corrupt();
  std::uint64_t value = BitReader(data_.get(), (size_ - head.size()) * 8).read(64);
  head.remove_prefix(8);
  std::uint64_t gap = count_ > 1 ? checked_gap(take_varint(head)) : 0;

  const std::size_t before = out.size();
  out.resize(before + count_);
  Sample* next = out.data() + before;
  const std::size_t end = std::size_t{size_} * 8;
  BitReader bits(data_.get(), end - (head.size() * 8));
  BitWindow window{64, 0};
  const auto emit = [&] { *next++ = {static_cast<Time>(time), std::bit_cast<double>(value)}; };
  emit();
  if (count_ > 1) {
    time += gap;
    value ^= read_value_change(bits, window);
    emit();
  }
  for (Sample* const last = out.data() + out.size(); next != last && static_cast<Time>(time) < span.to; emit()) {
    if (bits.position() > end) corrupt();
    // Nearly every sample comes at the usual gap, and changes its value within the last window or not at all.
    if (const std::uint64_t ahead = bits.peek(); ahead >> 61 <= 0b010 && window.width <= 54) [[likely]] {
      const std::uint64_t changes = -(ahead >> 62);
      value ^= (ahead << 3 >> (64 - window.width) << window.shift) & changes;
      bits.skip(2 + ((window.width + 1) & static_cast<unsigned>(changes)));
    } else {
      gap = checked_gap(gap + read_time_change(bits));
      value ^= read_value_change(bits, window);
    }
    time += gap;
  }
  const bool whole = next == out.data() + out.size();
  if (bits.position() > end || (whole && static_cast<Time>(time) != times_.to)) corrupt();

  const auto first = out.begin() + static_cast<std::ptrdiff_t>(before);
  while (next != &*first && next[-1].time > span.to) --next;
  if (times_.from < span.from) {
    next = std::ranges::copy(std::ranges::lower_bound(&*first, next, span.from, {}, &Sample::time), next, &*first).out;
  }
  out.resize(static_cast<std::size_t>(next - out.data()));
}

}  // namespace precis::metrics
