#include "metrics/panes.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <numeric>
#include <ranges>

#include "base/parallel.h"
#include "promql/aggregate.h"
#include "summary/dd_sketch.h"
#include "summary/kll.h"

namespace precis::metrics {
namespace {

using planner::kPaneFanOut;

constexpr Millis kExpectedWithin = 2 * kSecond;
constexpr auto kReachPeriod = std::chrono::minutes(15);

// A pane that covers `size` of the finest ones, a power of the fan-out, from number `first`, a multiple of it.
struct PaneKey {
  std::int64_t size;
  std::int64_t first;

  Interval finest() const { return {first, first + size - 1}; }
  PaneKey child(std::int64_t index) const { return {size / kPaneFanOut, first + (index * (size / kPaneFanOut))}; }
  auto operator<=>(const PaneKey&) const = default;
};

// The fewest panes that cover exactly these finest ones, in time order.
std::vector<PaneKey> cover(Interval finest) {
  std::vector<PaneKey> keys;
  for (std::int64_t first = finest.from; first <= finest.to; first += keys.back().size) {
    std::int64_t size = 1;
    while (first % (size * kPaneFanOut) == 0 && first + (size * kPaneFanOut) - 1 <= finest.to) size *= kPaneFanOut;
    keys.push_back({size, first});
  }
  return keys;
}

// Valid until the thread's next call.
Samples live_samples(const SeriesData& data, Interval span) {
  thread_local std::vector<Sample> samples;
  samples.clear();
  if (!span.empty()) data.read(span, samples);
  std::erase_if(samples, [](const Sample& sample) { return promql::is_absent(sample.value); });
  return samples;
}

// A quantile sketch of the samples' values.
template <summary::Sketch S>
struct SketchOfValues {
  using Input = Sample;

  void add(Samples batch) {
    if (batch.empty()) return;
    if constexpr (requires { sketch.reseed(0); }) sketch.reseed(static_cast<std::uint64_t>(batch.front().time));
    thread_local std::vector<double> values;
    values.assign_range(batch | std::views::transform(&Sample::value));
    sketch.add(values);
  }
  void merge(const SketchOfValues& later) { sketch.merge(later.sketch); }
  std::size_t count() const { return sketch.count(); }
  std::size_t bytes() const { return sketch.bytes(); }

  friend promql::Value read_out(const promql::WindowCall& call, std::size_t step, const SketchOfValues& state) {
    const double rank = call.parameters[0][step];
    return {promql::is_valid_rank(rank) ? state.sketch.quantile(rank)
                                        : promql::quantile_out_of_range(rank, *call.dialect)};
  }

  S sketch;
};

template <summary::Summary State>
class PanesOf final : public Panes {
 public:
  PanesOf(Millis width, State empty, Meters& meters)
      : Panes(meters, Holding::Panes), width_(width), empty_(std::move(empty)) {}

  promql::Rows evaluate(Feed& feed, std::vector<Slot> slots, const promql::WindowCall& call, Pieces& pieces) override {
    const std::scoped_lock lock(mutex_);
    std::vector<Window> windows = assemble(feed, call.windows, pieces);
    if (std::exchange(resized_, false)) measure();

    const double edge_samples = feed.volume().samples_in(static_cast<double>(width_));
    promql::Rows rows{.labels = {},
                      .slack = promql::Slack::Possible,
                      .nanoseconds_each = static_cast<double>(windows.size()) * (300 + (5 * edge_samples))};
    for (const Slot slot : slots) rows.labels.push_back(&feed.table()[slot].labels);
    ++rows_in_use_;
    const std::shared_ptr<void> in_use(nullptr, [this](void*) { --rows_in_use_; });
    rows.fill = [&table = feed.table(), in_use, empty = empty_, slots = std::move(slots), windows = std::move(windows),
                 call](std::size_t index, promql::Row row) {
      for (std::size_t step = 0; step < windows.size(); ++step) {
        table.prefetch(slots, index, windows[step].before);
        table.prefetch(slots, index, windows[step].after);
        const State state = windows[step].summarize(empty, slots[index], table[slots[index]].data);
        if (state.count() != 0) row.set(step, read_out(call, step, state));
      }
    };
    return rows;
  }

  void expect(Feed& feed, Interval window) override {
    const std::scoped_lock lock(mutex_);
    const Interval span{window.from + kExpectedWithin, window.to - kExpectedWithin};
    if (span.size() < 2 * width_ || rows_in_use_ != 0) return;
    core_ = {};
    Pieces uncounted;
    const Window whole = assemble(feed, {.grid = {}, .first = span, .advance = 0}, uncounted).front();
    Column column = unbuilt_column(feed);
    repair(column, feed,
           [&](Slot slot, State& state) { state = whole.summarize(empty_, slot, feed.table()[slot].data); });
    core_ = {span, std::move(column)};
    measure();
  }

  void invalidate(const Change& change) override {
    const std::scoped_lock lock(mutex_);
    if (core_.span.overlaps(change.times)) {
      core_ = {};
      resized_ = true;
    }
    std::erase_if(columns_, [&](auto& entry) {
      auto& [key, column] = entry;
      const Interval times = times_of(key.finest());
      if (!times.overlaps(change.times)) return false;
      for (const SeriesChange& series : change.series) {
        if (series.times.overlaps(times)) column.stale.push_back(series.slot);
      }
      const bool lost = change.series.empty() || column.stale.size() > column.states.size();
      resized_ = resized_ || lost;
      return lost;
    });
    if (std::exchange(resized_, false)) measure();
  }

 private:
  struct Column {
    std::vector<State> states;  // By slot. A series past the end has no samples here.
    std::vector<Slot> stale;    // Series to summarise again.
    std::size_t bytes = 0;
  };

  struct Core {
    Interval span;
    Column column;
  };

  struct Window {
    Interval before;
    std::vector<const Column*> panes;
    Interval after;

    State summarize(State state, Slot slot, const SeriesData& data) const {
      state.add(live_samples(data, before));
      for (const Column* pane : panes) {
        if (slot < pane->states.size()) state.merge(pane->states[slot]);
      }
      state.add(live_samples(data, after));
      return state;
    }
  };

  // Every series is stale in it, so that `repair` builds it.
  static Column unbuilt_column(const Feed& feed) {
    Column column;
    column.stale.resize(feed.table().slot_count());
    std::ranges::iota(column.stale, 0);
    return column;
  }

  Interval times_of(Interval finest) const { return {(finest.from * width_) + 1, (finest.to + 1) * width_}; }
  Interval panes_within(Interval span) const {
    return {ceil_div(span.from - 1, width_), floor_div(span.to, width_) - 1};
  }

  // Splits each window into panes that are ready and two edges of raw samples.
  std::vector<Window> assemble(Feed& feed, const promql::Windows& spans, Pieces& pieces) {
    const auto uses_core = [&](Interval span) {
      return !core_.span.empty() && span.contains(core_.span) && span.size() - core_.span.size() < width_;
    };
    IntervalSet used;
    std::vector<Window> windows(spans.grid.count);
    for (std::size_t step = 0; step < windows.size(); ++step) {
      const Interval span = spans.at(step);
      const Interval panes = panes_within(span);
      const Interval inner = uses_core(span) ? core_.span : (panes.empty() ? Interval{} : times_of(panes));
      windows[step].before = inner.empty() ? span : Interval{span.from, inner.from - 1};
      windows[step].after = inner.empty() ? Interval{} : Interval{inner.to + 1, span.to};
      feed.require(windows[step].before);
      feed.require(windows[step].after);
      if (uses_core(span)) {
        windows[step].panes.push_back(&core_.column);
        pieces.reused += panes.size();
      } else {
        used.add(panes);
      }
    }
    drop_unreached(used);
    const std::int64_t built = build_finest(feed, used);
    pieces.built += built;
    pieces.reused += used.size() - built;
    for (std::size_t step = 0; step < windows.size(); ++step) {
      if (uses_core(spans.at(step))) continue;
      for (const PaneKey key : cover(panes_within(spans.at(step)))) windows[step].panes.push_back(&ready(key, feed));
    }
    return windows;
  }

  // Windows move on, and kept steps stand in for the panes behind them. A pane goes once no window has reached it
  // for one whole period and the next.
  void drop_unreached(const IntervalSet& reached) {
    if (Clock::now() > period_began_ + kReachPeriod && rows_in_use_ == 0) {
      reached_before_.add(reached_);
      reached_before_.add(reached);
      std::erase_if(columns_, [&](const auto& entry) { return !reached_before_.contains(entry.first.finest()); });
      reached_before_ = std::exchange(reached_, {});
      period_began_ = Clock::now();
      resized_ = true;
    }
    reached_.add(reached);
  }

  // Returns how many had to be built or repaired.
  std::int64_t build_finest(Feed& feed, const IntervalSet& wanted) {
    IntervalSet missing = wanted;
    std::int64_t repaired = 0;
    for (auto entry = columns_.begin(); entry != columns_.end() && entry->first.size == 1; ++entry) {
      auto& [key, column] = *entry;
      if (!wanted.contains(key.finest())) continue;
      missing.remove(key.finest());
      if (column.stale.empty()) continue;
      const Interval times = times_of(key.finest());
      feed.require(times);
      repair(column, feed, [&](Slot slot, State& state) { state.add(live_samples(feed.table()[slot].data, times)); });
      ++repaired;
    }
    for (const Interval run : missing) build_run(feed, run);
    return missing.size() + repaired;
  }

  // Decodes each series once for all the panes of the run.
  void build_run(Feed& feed, Interval run) {
    feed.require(times_of(run));
    const SeriesTable& table = feed.table();
    promql::Claim::check(static_cast<std::size_t>(run.size()), sizeof(Column) + (table.slot_count() * sizeof(State)));
    std::vector<Column> built(static_cast<std::size_t>(run.size()));
    for (Column& column : built) column.states.resize(table.slot_count(), empty_);
    const double samples = feed.volume().samples_in(static_cast<double>(times_of(run).size()));
    parallel_for(table.slot_count(), 100 + (5 * samples), [&](std::size_t slot) {
      for (Samples rest = live_samples(table[static_cast<Slot>(slot)].data, times_of(run)); !rest.empty();) {
        const std::int64_t pane = floor_div(rest.front().time - 1, width_);
        const auto end = std::ranges::upper_bound(rest, times_of({pane, pane}).to, {}, &Sample::time);
        built.at(static_cast<std::size_t>(pane - run.from)).states[slot].add({rest.begin(), end});
        rest = {end, rest.end()};
      }
    });
    for (std::int64_t pane = run.from; Column& column : built) count_bytes(columns_[{1, pane++}] = std::move(column));
  }

  // The finest panes under it are ready.
  const Column& ready(PaneKey key, const Feed& feed) {
    if (const auto found = columns_.find(key); found != columns_.end() && found->second.stale.empty())
      return found->second;
    std::vector<const Column*> children;
    for (std::int64_t index = 0; index < kPaneFanOut; ++index) children.push_back(&ready(key.child(index), feed));
    const auto [entry, is_new] = columns_.try_emplace(key);
    if (is_new) entry->second = unbuilt_column(feed);
    repair(entry->second, feed, [&](Slot slot, State& state) {
      for (const Column* child : children) {
        if (slot < child->states.size()) state.merge(child->states[slot]);
      }
    });
    return entry->second;
  }

  template <class Summarize>
  void repair(Column& column, const Feed& feed, Summarize summarize) {
    std::vector<Slot>& stale = column.stale;
    if (!std::ranges::is_sorted(stale)) std::ranges::sort(stale);
    stale.erase(std::ranges::unique(stale).begin(), stale.end());
    column.states.reserve(feed.table().slot_count());
    column.states.resize(feed.table().slot_count(), empty_);
    parallel_for(stale.size(), 50,
                 [&](std::size_t index) { summarize(stale[index], column.states[stale[index]] = State(empty_)); });
    stale = std::vector<Slot>();
    count_bytes(column);
  }

  void count_bytes(Column& column) {
    column.bytes = sizeof(Column) + sizeof(PaneKey);
    for (const State& state : column.states) column.bytes += state.bytes();
    resized_ = true;
  }

  void measure() {
    std::size_t bytes = sizeof *this + core_.column.bytes;
    for (const auto& [key, column] : columns_) bytes += column.bytes;
    memory.set(bytes);
  }

  const Millis width_;
  const State empty_;
  // Columns change only while they are stale, and go stale only under the feed's exclusive lock. So a column that is
  // ready can be read without this mutex.
  std::mutex mutex_;
  std::map<PaneKey, Column> columns_;
  Core core_;
  bool resized_ = false;
  std::atomic<int> rows_in_use_ = 0;  // They point into the columns.
  IntervalSet reached_;
  IntervalSet reached_before_;
  Instant period_began_ = Clock::now();
};

}  // namespace

std::shared_ptr<Panes> Panes::create(planner::Paning paning, Meters& meters) {
  const auto of = [&]<class State>(State empty) -> std::shared_ptr<Panes> {
    return std::make_shared<PanesOf<State>>(paning.width, std::move(empty), meters);
  };
  if (paning.sketch && paning.sketch->family == summary::SketchFamily::Kll)
    return of(SketchOfValues<summary::Kll>{summary::Kll(paning.sketch->shape)});
  if (paning.sketch) return of(SketchOfValues<summary::DDSketch>{summary::DDSketch(paning.sketch->shape)});
  return summary::with_state_type(paning.family, [&]<class State>(std::type_identity<State>) { return of(State{}); });
}

}  // namespace precis::metrics
