#include <algorithm>
#include <cstring>

#include "base/varint.h"
#include "fuzz.h"
#include "metrics/xor_chunk.h"

using namespace precis;
using metrics::Sample;
using metrics::XorChunk;

// The input is the chunk's length in time, how much of that to read, and the chunk. Whatever decodes is in order, in
// its span, and survives being encoded again.
void fuzz(std::string_view input) {
  std::array<std::uint32_t, 2> lengths{};
  if (input.size() < sizeof lengths + 2) return;
  std::memcpy(lengths.data(), input.data(), sizeof lengths);
  input.remove_prefix(sizeof lengths);
  std::vector<Sample> samples;
  Interval span;
  const Result<void> decoded = attempt([&] {
    std::string_view head = input.substr(2);
    const std::uint64_t zigzag = take_varint(head);
    const auto first = std::clamp(static_cast<Time>((zigzag >> 1) ^ -(zigzag & 1)), kEarliest, kLatest);
    span = Interval{first, first + lengths[0]}.intersection({first + (lengths[1] % 16), first + lengths[1]});
    XorChunk({first, first + lengths[0]}, input).decode(span, samples);
  });
  if (!decoded || samples.empty()) return;
  require(std::ranges::adjacent_find(samples, std::greater_equal(), &Sample::time) == samples.end(), "out of order");
  require(span.contains(Interval{samples.front().time, samples.back().time}), "outside the span");
  std::vector<Sample> again;
  XorChunk::encode(samples).decode(kAllTime, again);
  require(std::ranges::equal(std::as_bytes(std::span(again)), std::as_bytes(std::span(samples))),
          "changed by encoding");
}
