#include "metrics/series_data.h"

#include <algorithm>
#include <bit>
#include <ranges>

#include "base/archive.h"
#include "base/prefetch.h"

namespace precis::metrics {
namespace {

constexpr std::size_t kChunkSamples = 120;
// The tail keeps enough for the usual five-minute window, so that a new step decodes nothing.
constexpr std::size_t kTailKept = 24;
constexpr std::size_t kTailGrowth = 8;
constexpr std::size_t kTailLimit = 64;
// Samples that come one at a time belong to very many series, where memory counts for more.
constexpr std::size_t kAddedTailLimit = 10;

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

// Chunks mostly span equal times, so this is seldom off by more than one.
std::vector<XorChunk>::const_iterator SeriesData::chunk_near(Time time) const {
  const double share = static_cast<double>(time - chunk_times_.from) / static_cast<double>(chunk_times_.size() + 1);
  return chunks_.begin() +
         static_cast<std::ptrdiff_t>(std::clamp(share, 0.0, 1.0) * static_cast<double>(chunks_.size()));
}

std::vector<XorChunk>::const_iterator SeriesData::first_chunk_in(Interval span) const {
  if (span.from > chunk_times_.to) return chunks_.end();
  const auto ends_before = [&](const XorChunk& chunk) { return chunk.times().to < span.from; };
  const auto guess = chunk_near(span.from);
  const auto first = guess - std::min<std::ptrdiff_t>(2, guess - chunks_.begin());
  const auto last = guess + std::min<std::ptrdiff_t>(2, chunks_.end() - guess);
  const auto found = std::ranges::find_if_not(first, last, ends_before);
  return found != last && (found != first || first == chunks_.begin())
             ? found
             : std::ranges::partition_point(chunks_, ends_before);
}

void SeriesData::prefetch_index(Interval span) const {
  if (span.empty()) return;
  if (span.to >= tail_from_) prefetch(std::as_bytes(std::span(tail_)));
  if (span.from > chunk_times_.to) return;
  const auto guess = static_cast<std::size_t>(chunk_near(span.from) - chunks_.begin());
  const std::span near = std::span(chunks_).subspan(guess - std::min<std::size_t>(guess, 2));
  prefetch(std::as_bytes(near.first(std::min<std::size_t>(near.size(), 4))));
}

void SeriesData::prefetch_chunks(Interval span) const {
  if (span.empty()) return;
  auto chunk = first_chunk_in(span);
  for (int count = 0; count < 2 && chunk != chunks_.end() && chunk->times().from <= span.to; ++count, ++chunk) {
    prefetch(std::as_bytes(std::span(chunk->encoded())));
  }
}

void SeriesData::read(Interval span, std::vector<Sample>& out) const {
  for (auto chunk = first_chunk_in(span); chunk != chunks_.end() && chunk->times().from <= span.to; ++chunk) {
    chunk->decode(span, out);
  }
  if (span.to >= tail_from_) out.append_range(within(tail_, span));
}

bool SeriesData::holds(Sample sample) const {
  std::vector<Sample> held;
  read({sample.time, sample.time}, held);
  return !held.empty() && same(held.front(), sample);
}

// True also for a gap inside a chunk or the tail, which must be split before anything can go there.
bool SeriesData::may_hold(Interval span) const {
  const auto chunk = first_chunk_in(span);
  return (chunk != chunks_.end() && chunk->times().overlaps(span)) || span.overlaps({tail_from_, last_time_});
}

Interval SeriesData::replace(Interval span, std::vector<XorChunk> chunks) {
  std::span<XorChunk> fresh = chunks;
  if (span.from < tail_from_ && in_order(fresh)) {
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
    open_tail();
    append(within(incoming, changed));
  } else {
    erase(changed);
    insert(within(incoming, changed));
  }
  return changed;
}

SeriesData::Added SeriesData::add(Sample sample) {
  if (sample.time > last_time_) [[likely]] {
    if (tail_.size() == tail_.capacity()) tail_.reserve(tail_.size() + kAddedTailLimit);
    tail_.push_back(sample);
    tail_from_ = std::min(tail_from_, sample.time);
    last_time_ = sample.time;
  } else {
    std::vector<Sample> held;
    read({sample.time, sample.time}, held);
    if (!held.empty()) return same(held.front(), sample) ? Added::Repeated : Added::Conflicting;
    insert_late(sample);
  }
  if (tail_.size() < kAddedTailLimit) return Added::New;
  // Each chunk costs as much as fifty samples in it, so the last one is filled up.
  thread_local std::vector<Sample> samples;
  samples.clear();
  if (!chunks_.empty() && chunks_.back().count() + tail_.size() <= kChunkSamples) {
    chunks_.back().decode(kAllTime, samples);
    chunk_bytes_ -= chunks_.back().heap_bytes();
    chunks_.pop_back();
  }
  samples.append_range(tail_);
  tail_.clear();
  insert(samples);
  return Added::New;
}

void SeriesData::insert_late(Sample sample) {
  const auto into = [&](std::vector<Sample>& samples) {
    samples.insert(std::ranges::lower_bound(samples, sample.time, {}, &Sample::time), sample);
  };
  const auto chunk = first_chunk_in({sample.time, kLatest});
  if (chunk == chunks_.end()) {
    into(tail_);
    return note_ends();
  }
  std::vector<Sample> samples;
  chunk->decode(kAllTime, samples);
  into(samples);
  chunk_bytes_ -= chunk->heap_bytes();
  chunks_.erase(chunk);
  insert(samples);
}

void SeriesData::erase(Interval span) {
  if (!may_hold(span)) return;
  if (span.to >= tail_from_) compress_tail(tail_.size());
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
  note_ends();
  insert(before);
  insert(after);
  if (chunks_.capacity() > 2 * chunks_.size()) chunks_.shrink_to_fit();
}

// The chunks' times are free.
void SeriesData::adopt(std::span<XorChunk> chunks) {
  if (chunks.empty()) return;
  if (!tail_.empty() && tail_from_ < chunks.back().times().to) compress_tail(tail_.size());
  for (const XorChunk& chunk : chunks) chunk_bytes_ += chunk.heap_bytes();
  const auto place = std::ranges::lower_bound(chunks_, chunks.front().times().from, {},
                                              [](const XorChunk& chunk) { return chunk.times().from; }) -
                     chunks_.begin();
  // Doubling would waste more than the next hours can use.
  if (const std::size_t size = chunks_.size() + chunks.size(); size > chunks_.capacity())
    chunks_.reserve(size + (size / 8));
  chunks_.insert_range(chunks_.begin() + place, chunks | std::views::as_rvalue);
  note_ends();
}

void SeriesData::insert(Samples samples) {
  for (const auto part : samples | std::views::chunk(kChunkSamples)) {
    XorChunk chunk = XorChunk::encode(part);
    adopt({&chunk, 1});
  }
}

void SeriesData::append(Samples samples) {
  const std::size_t size = tail_.size() + samples.size();
  if (size > tail_.capacity()) tail_.reserve(size + kTailGrowth);
  tail_.append_range(samples);
  tail_from_ = tail_.front().time;
  last_time_ = tail_.back().time;
  if (size > kTailLimit) compress_tail(size - kTailKept);
}

void SeriesData::compress_tail(std::size_t count) {
  const std::vector<Sample> samples = std::exchange(tail_, {});
  insert(Samples(samples).first(count));
  tail_.assign_range(Samples(samples).subspan(count));
  note_ends();
}

void SeriesData::open_tail() {
  if (!tail_.empty() || chunks_.empty()) return;
  thread_local std::vector<Sample> samples;
  samples.clear();
  chunks_.back().decode(kAllTime, samples);
  const std::size_t staying = samples.size() - std::min(samples.size(), kTailKept);
  tail_.reserve(kTailKept + kTailGrowth);
  tail_.assign_range(Samples(samples).subspan(staying));
  if (staying == 0) {
    chunk_bytes_ -= chunks_.back().heap_bytes();
    chunks_.pop_back();
  } else {
    chunks_.back().end_at(staying, samples[staying - 1].time);
  }
  note_ends();
}

void SeriesData::note_ends() {
  chunk_times_ = chunks_.empty() ? Interval{} : chunks_.front().times().hull(chunks_.back().times());
  tail_from_ = tail_.empty() ? kLatest : tail_.front().time;
  last_time_ = tail_.empty() ? chunk_times_.to : tail_.back().time;
}

Millis SeriesData::spacing() const {
  const XorChunk* middle = chunks_.empty() ? nullptr : &chunks_[(chunks_.size() - 1) / 2];
  const std::size_t count = middle != nullptr ? middle->count() : tail_.size();
  const Interval times = middle != nullptr ? middle->times() : times_of(tail_);
  return count < 2 ? 0 : (times.to - times.from) / static_cast<Millis>(count - 1);
}

std::size_t SeriesData::heap_bytes() const {
  return chunk_bytes_ + allocated_bytes(chunks_.capacity() * sizeof(XorChunk)) +
         allocated_bytes(tail_.capacity() * sizeof(Sample));
}

void SeriesData::save(ArchiveWriter& archive) const {
  archive.count(chunks_.size());
  for (const XorChunk& chunk : chunks_)
    archive(chunk.times(), static_cast<std::uint16_t>(chunk.count()), chunk.encoded());
  archive(tail_);
}

void SeriesData::load(ArchiveReader& archive) {
  std::vector<XorChunk> chunks;
  for (std::size_t left = archive.count(); left > 0; --left) {
    const auto [times, count, encoded] = archive.take<std::tuple<Interval, std::uint16_t, std::string>>();
    XorChunk& chunk = chunks.emplace_back(times, encoded);
    ArchiveReader::require(count != 0 && count <= chunk.count());
    chunk.end_at(count, times.to);
  }
  ArchiveReader::require(in_order(chunks));
  adopt(chunks);
  archive(tail_);
  for (Time before = last_time_; const Sample& sample : tail_) {
    ArchiveReader::require(std::exchange(before, sample.time) < sample.time && sample.time < kLatest);
  }
  note_ends();
}

}  // namespace precis::metrics
