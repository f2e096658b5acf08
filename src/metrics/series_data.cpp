#include "metrics/series_data.h"

#include <algorithm>
#include <bit>
#include <ranges>

#include "base/error.h"

namespace precis::metrics {
namespace {

constexpr std::size_t kChunkSamples = 120;
// The tail keeps enough for the usual five-minute window, so that a new step decodes nothing.
constexpr std::size_t kTailKept = 24;
constexpr std::size_t kTailLimit = 64;

bool same(Sample left, Sample right) {
  return left.time == right.time &&
         std::bit_cast<std::uint64_t>(left.value) == std::bit_cast<std::uint64_t>(right.value);
}

Samples within(Samples samples, Interval span) {
  const auto first = std::ranges::lower_bound(samples, span.from, {}, &Sample::time);
  return {first, std::ranges::upper_bound(first, samples.end(), span.to, {}, &Sample::time)};
}

Interval times_of(Samples samples) {
  return samples.empty() ? Interval{} : Interval{samples.front().time, samples.back().time};
}

Interval difference(Samples left, Samples right) {
  while (!left.empty() && !right.empty() && same(left.front(), right.front())) {
    left = left.subspan(1);
    right = right.subspan(1);
  }
  while (!left.empty() && !right.empty() && same(left.back(), right.back())) {
    left = left.first(left.size() - 1);
    right = right.first(right.size() - 1);
  }
  return times_of(left).hull(times_of(right));
}

bool in_order(std::span<const XorChunk> chunks) {
  return std::ranges::adjacent_find(chunks, [](const XorChunk& earlier, const XorChunk& later) {
           return earlier.times().to >= later.times().from;
         }) == chunks.end();
}

}  // namespace

std::vector<XorChunk>::const_iterator SeriesData::first_chunk_in(Interval span) const {
  if (!tail_.empty() && span.from >= tail_.front().time) return chunks_.end();
  return std::ranges::lower_bound(chunks_, span.from, {}, [](const XorChunk& chunk) { return chunk.times().to; });
}

void SeriesData::read(Interval span, std::vector<Sample>& out) const {
  for (auto chunk = first_chunk_in(span); chunk != chunks_.end() && chunk->times().from <= span.to; ++chunk) {
    chunk->decode(span, out);
  }
  out.append_range(within(tail_, span));
}

bool SeriesData::may_hold(Interval span) const {
  const auto chunk = first_chunk_in(span);
  return (chunk != chunks_.end() && chunk->times().overlaps(span)) || !within(tail_, span).empty();
}

Interval SeriesData::replace(Interval span, std::vector<XorChunk> chunks) {
  std::span<XorChunk> fresh = chunks;
  if (in_order(fresh)) {
    // Chunks that are held already, byte for byte, need no decoding.
    for (auto held = first_chunk_in(span); !fresh.empty() && held != chunks_.end() && *held == fresh.front(); ++held) {
      span.from = held->times().to + 1;
      fresh = fresh.subspan(1);
    }
    const Interval times = fresh.empty() ? Interval{} : fresh.front().times().hull(fresh.back().times());
    if (span.contains(times) && !may_hold(span)) {
      adopt(fresh);
      return times;
    }
  }

  thread_local std::vector<Sample> incoming;
  thread_local std::vector<Sample> held;
  incoming.clear();
  held.clear();
  for (const XorChunk& chunk : fresh) chunk.decode(span, incoming);
  if (!in_order(fresh)) {
    std::ranges::stable_sort(incoming, {}, &Sample::time);
    const auto clash = [](Sample left, Sample right) { return left.time == right.time && !same(left, right); };
    if (std::ranges::adjacent_find(incoming, clash) != incoming.end()) {
      fail(ErrorCode::Unsupported, "a series has two values at one time");
    }
    incoming.erase(std::ranges::unique(incoming, {}, &Sample::time).begin(), incoming.end());
  }
  read(span, held);
  const Interval changed = difference(held, incoming);
  if (changed.empty()) return changed;
  if (changed.from > last_time()) {
    // With no tail yet, the last chunk becomes one.
    if (tail_.empty() && !chunks_.empty()) {
      chunks_.back().decode(kAllTime, tail_);
      chunk_bytes_ -= chunks_.back().heap_bytes();
      chunks_.pop_back();
    }
    append(within(incoming, changed));
  } else {
    erase(changed);
    insert(within(incoming, changed));
  }
  return changed;
}

void SeriesData::erase(Interval span) {
  if (!may_hold(span)) return;
  if (!tail_.empty() && span.to >= tail_.front().time) compress_tail(tail_.size());
  std::vector<Sample> before;
  std::vector<Sample> after;
  const auto first = first_chunk_in(span);
  auto last = first;
  for (; last != chunks_.end() && last->times().from <= span.to; ++last) {
    if (last->times().from < span.from) last->decode({kEarliest, span.from - 1}, before);
    if (last->times().to > span.to) last->decode({span.to + 1, kLatest}, after);
  }
  for (const XorChunk& chunk : std::span(first, last)) chunk_bytes_ -= chunk.heap_bytes();
  chunks_.erase(first, last);
  insert(before);
  insert(after);
  if (chunks_.capacity() > 2 * chunks_.size()) chunks_.shrink_to_fit();
}

// The chunks' times are free.
void SeriesData::adopt(std::span<XorChunk> chunks) {
  if (chunks.empty()) return;
  if (!tail_.empty() && tail_.front().time < chunks.back().times().to) compress_tail(tail_.size());
  for (const XorChunk& chunk : chunks) chunk_bytes_ += chunk.heap_bytes();
  const auto place = std::ranges::lower_bound(chunks_, chunks.front().times().from, {},
                                              [](const XorChunk& chunk) { return chunk.times().from; }) -
                     chunks_.begin();
  // Doubling would waste more than the next hours can use.
  if (const std::size_t size = chunks_.size() + chunks.size(); size > chunks_.capacity())
    chunks_.reserve(size + (size / 8));
  chunks_.insert_range(chunks_.begin() + place, chunks | std::views::as_rvalue);
}

void SeriesData::insert(Samples samples) {
  for (const auto part : samples | std::views::chunk(kChunkSamples)) {
    XorChunk chunk = XorChunk::encode(part);
    adopt({&chunk, 1});
  }
}

void SeriesData::append(Samples samples) {
  if (tail_.size() + samples.size() <= kTailLimit) {
    tail_.reserve(std::min(kTailLimit, std::bit_ceil(tail_.size() + samples.size())));
    tail_.append_range(samples);
    if (tail_.capacity() > kTailLimit) tail_.shrink_to_fit();
    return;
  }
  tail_.append_range(samples);
  compress_tail(tail_.size() - kTailKept);
}

void SeriesData::compress_tail(std::size_t count) {
  const std::vector<Sample> samples = std::exchange(tail_, {});
  insert(Samples(samples).first(count));
  tail_.assign_range(Samples(samples).subspan(count));
}

Time SeriesData::last_time() const {
  if (!tail_.empty()) return tail_.back().time;
  return chunks_.empty() ? kEarliest : chunks_.back().times().to;
}

Millis SeriesData::spacing() const {
  const XorChunk* middle = chunks_.empty() ? nullptr : &chunks_[(chunks_.size() - 1) / 2];
  const std::size_t count = middle != nullptr ? middle->count() : tail_.size();
  const Interval times = middle != nullptr ? middle->times() : times_of(tail_);
  return count < 2 ? 0 : (times.to - times.from) / static_cast<Millis>(count - 1);
}

std::size_t SeriesData::heap_bytes() const {
  return chunk_bytes_ + (chunks_.capacity() * sizeof(XorChunk)) + (tail_.capacity() * sizeof(Sample));
}

}  // namespace precis::metrics
