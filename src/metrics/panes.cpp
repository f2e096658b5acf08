#include "metrics/panes.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <list>
#include <map>
#include <mutex>
#include <numeric>
#include <ranges>

#include "base/archive.h"
#include "base/parallel.h"
#include "metrics/leases.h"
#include "metrics/pane_rows.h"
#include "promql/aggregate.h"
#include "summary/dd_sketch.h"
#include "summary/kll.h"

namespace precis::metrics {
namespace {

using planner::kPaneFanOut;

constexpr Millis kExpectedWithin = 2 * kSecond;
constexpr auto kTrimEvery = std::chrono::seconds(10);

// A pane that covers `size` of the finest ones, a power of the fan-out, from number `first`, a multiple of it.
struct PaneKey {
  std::int64_t size;
  std::int64_t first;

  Interval finest() const { return {first, first + size - 1}; }
  PaneKey child(std::int64_t index) const { return {size / kPaneFanOut, first + (index * (size / kPaneFanOut))}; }
  auto operator<=>(const PaneKey&) const = default;
};

// The fewest panes of this many levels that cover exactly these finest ones, in time order.
std::vector<PaneKey> cover(Interval finest, int levels) {
  std::vector<PaneKey> keys;
  for (std::int64_t first = finest.from; first <= finest.to; first += keys.back().size) {
    std::int64_t size = 1;
    for (int level = 1;
         level < levels && first % (size * kPaneFanOut) == 0 && first + (size * kPaneFanOut) - 1 <= finest.to;
         ++level) {
      size *= kPaneFanOut;
    }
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
  void save(ArchiveWriter& archive) const { archive(sketch.encode()); }
  void load(ArchiveReader& archive) { sketch = value_or_fail(S::decode(archive.take<std::string>())); }

  friend promql::Value read_out(const promql::WindowCall& call, std::size_t step, const SketchOfValues& state) {
    const double rank = call.parameters[0][step];
    return {promql::is_valid_rank(rank) ? state.sketch.quantile(rank) : promql::quantile_out_of_range(rank)};
  }

  S sketch;
};

// The value of an aggregate over this many series, from one state that has seen all their samples.
promql::Value read_out_group(const promql::WindowCall& call, std::size_t step, const summary::Sum& sum,
                             std::size_t series) {
  promql::Value value = read_out(call, step, sum);
  if (call.function->id != promql::FunctionId::SumOverTime) return value;
  if (!std::isfinite(value.value)) promql::undecided("a sum that is not finite");
  // The upstream rounds once for each series' compensated sum, and once more as it adds each to the group's.
  value.slack =
      sum.plain_slack() * std::min(1.0, (2 * static_cast<double>(series) + 2) / static_cast<double>(sum.count()));
  return value;
}

template <class State>
promql::Value read_out_group(const promql::WindowCall& call, std::size_t step, const State& state,
                             std::size_t /*series*/) {
  return read_out(call, step, state);
}

template <summary::Summary State>
class PanesOf final : public Panes {
 public:
  PanesOf(const planner::Choice& chosen, State empty, Meters& meters)
      : Panes(chosen, meters), width_(choice.pane), empty_(std::move(empty)), rows_(choice.keys) {}

  promql::Rows evaluate(const Reader& reader, std::vector<Slot> slots, const promql::WindowCall& call) override {
    const std::scoped_lock lock(mutex_);
    const SeriesStore& feed = reader.feed;
    std::vector<Window> windows = assemble(reader, call.windows);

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
        State state = empty;
        windows[step].add_to(state, slots[index],
                             [&](Interval edge) { state.add(live_samples(table[slots[index]].data, edge)); });
        if (state.count() != 0) row.set(step, read_out(call, step, state));
      }
    };
    return rows;
  }

  promql::Matrix evaluate_groups(const Reader& reader, const std::vector<Slot>& slots, const promql::WindowCall& call,
                                 const promql::Grouping& grouping) override {
    const std::scoped_lock lock(mutex_);
    const SeriesTable& table = reader.feed.table();
    const std::vector<Window> windows = assemble(reader, call.windows);
    std::vector<PaneRows::Row> rows = slots;
    rows_.to_rows(rows);
    promql::Groups groups(grouping);
    for (std::size_t place = 0; place < rows.size(); ++place) groups.add(rows_.labels_of_group(rows[place]), place);

    promql::Matrix result(groups.keys, windows.size(), promql::Slack::Possible);
    promql::Claim::check(rows.size(), sizeof(State));
    for (std::size_t step = 0; step < windows.size(); ++step) {
      call.cancellation->check();
      std::vector<State> states(rows.size(), empty_);
      parallel_for(rows.size(), 300 * rows_.series_each(),
                   [&](std::size_t place) { add_window(states[place], rows[place], windows[step], table); });
      for (std::size_t group = 0; group < result.rows(); ++group) {
        State state = empty_;
        for (const std::size_t place : groups.members[group]) state.merge(states[place]);
        if (state.count() == 0) continue;
        result.row(group).set(step, read_out_group(call, step, state, slots.size()));
        if (has_negative_zero_ && result.row(group).values[step] == 0) promql::undecided("the sign of a zero");
      }
    }
    result.settle_slack();
    return result;
  }

  void expect(const Reader& reader, Interval window) override {
    const std::scoped_lock lock(mutex_);
    const Interval span{window.from + kExpectedWithin, window.to - kExpectedWithin};
    if (span.size() < 2 * width_ || rows_in_use_ != 0 || has_core_for(window)) return;
    // Each window that the panes serve has a core of its own.
    std::erase_if(cores_, [&](const Core& core) { return core.span.size() == span.size(); });
    const Window whole = assemble(reader, {.grid = {}, .first = span, .advance = 0}).front();
    Column column = unbuilt_column(reader.feed);
    repair(column, [&](PaneRows::Row row, State& state) { add_window(state, row, whole, reader.feed.table()); });
    cores_.push_back({span, std::move(column), reader.until});
    measure();
  }

  void summarize(SeriesStore& feed, Interval span) override {
    const std::scoped_lock lock(mutex_);
    update_rows(feed.table());
    leases_.add(kAllTime, Leases::kForever);
    build_finest(feed, IntervalSet(panes_within(span)));
    if (std::exchange(resized_, false)) measure();
  }

  // Coarser panes are merged again when they are next needed.
  void save(ArchiveWriter& archive) override {
    const std::scoped_lock lock(mutex_);
    const auto finest = std::ranges::subrange(columns_.begin(), columns_.lower_bound({2, kEarliest}));
    archive(rows_, has_negative_zero_.load());
    archive.count(static_cast<std::size_t>(std::ranges::distance(finest)));
    for (const auto& [key, column] : finest) archive(key.first, column.stale, column.states);
  }

  void load(ArchiveReader& archive, const SeriesTable& table, Instant until) override {
    const std::scoped_lock lock(mutex_);
    archive(rows_);
    has_negative_zero_ = archive.take<bool>();
    for (std::size_t left = archive.count(); left > 0; --left) {
      Column& column = columns_[{1, archive.take<std::int64_t>()}];
      archive(column.stale);
      ArchiveReader::require(std::ranges::all_of(column.stale, [&](Slot slot) { return slot < table.slot_count(); }));
      for (std::size_t rows = archive.count(); rows > 0; --rows) archive(column.states.emplace_back(empty_));
      column.states.shrink_to_fit();
      count_bytes(column);
    }
    leases_.add(kAllTime, until);
    measure();
  }

  void invalidate(const Change& change) override {
    const std::scoped_lock lock(mutex_);
    resized_ =
        std::erase_if(cores_, [&](const Core& core) { return core.span.overlaps(change.times); }) != 0 || resized_;
    std::erase_if(columns_, [&](auto& entry) {
      auto& [key, column] = entry;
      const Interval times = times_of(key.finest());
      if (!times.overlaps(change.times)) return false;
      for (const SeriesChange& series : change.series) {
        if (series.times.overlaps(times)) column.stale.push_back(series.slot);
      }
      const bool lost = change.series.empty() || column.stale.size() > 2 * change.series.size() + column.states.size();
      resized_ = resized_ || lost;
      return lost;
    });
    if (std::exchange(resized_, false)) measure();
  }

 private:
  struct Column {
    std::vector<State> states;  // By row. A row past the end has no samples here.
    std::vector<Slot> stale;    // Series to summarise again.
    std::size_t bytes = 0;
  };

  struct Core {
    Interval span;
    Column column;
    Instant until;
  };

  struct Window {
    Interval before;
    std::vector<const Column*> panes;
    Interval after;

    // In time order.
    template <class AddEdge>
    void add_to(State& state, PaneRows::Row row, AddEdge add_edge) const {
      add_edge(before);
      for (const Column* pane : panes) {
        if (row < pane->states.size()) state.merge(pane->states[row]);
      }
      add_edge(after);
    }
  };

  // Of two zeros the upstream keeps the first in its order of series, which a group's state does not know.
  void add(State& state, Samples samples) const {
    state.add(samples);
    const auto is_negative_zero = [](const Sample& sample) { return sample.value == 0 && std::signbit(sample.value); };
    if (std::is_same_v<State, summary::Extremes> && rows_.is_grouped() &&
        std::ranges::any_of(samples, is_negative_zero))
      has_negative_zero_ = true;
  }

  void add_samples(State& state, std::size_t row, Interval span, const SeriesTable& table) const {
    rows_.for_each_series(row, [&](Slot slot) { add(state, live_samples(table[slot].data, span)); });
  }

  void add_window(State& state, PaneRows::Row row, const Window& window, const SeriesTable& table) const {
    window.add_to(state, row, [&](Interval edge) { add_samples(state, row, edge, table); });
  }

  const Core* core_within(Interval span) const {
    const auto found = std::ranges::find_if(
        cores_, [&](const Core& core) { return span.contains(core.span) && span.size() - core.span.size() < width_; });
    return found == cores_.end() ? nullptr : &*found;
  }

  // Another reader of this window has been here just now.
  bool has_core_for(Interval window) const {
    const Core* core = core_within(window);
    return core != nullptr && std::abs(window.to - kExpectedWithin - core->span.to) < kExpectedWithin / 2;
  }

  // Every series is stale in it, so that `repair` builds it.
  static Column unbuilt_column(const SeriesStore& feed) {
    Column column;
    column.stale.resize(feed.table().slot_count());
    std::ranges::iota(column.stale, 0);
    return column;
  }

  Interval times_of(Interval finest) const { return {(finest.from * width_) + 1, (finest.to + 1) * width_}; }
  Interval panes_within(Interval span) const {
    return {ceil_div(span.from - 1, width_), floor_div(span.to, width_) - 1};
  }

  void update_rows(const SeriesTable& table) {
    const std::vector<bool> stays = rows_.update(table);
    if (stays.empty()) return;
    cores_.clear();
    for (auto& [key, column] : columns_) {
      std::vector<State> states;
      for (auto [state, is_kept] : std::views::zip(column.states, stays)) {
        if (is_kept) states.push_back(std::move(state));
      }
      column.states = std::move(states);
      count_bytes(column);
    }
  }

  // Splits each window into panes that are ready and two edges of raw samples.
  std::vector<Window> assemble(const Reader& reader, const promql::Windows& spans) {
    SeriesStore& feed = reader.feed;
    update_rows(feed.table());
    IntervalSet used;
    std::vector<Window> windows(spans.grid.count);
    for (std::size_t step = 0; step < windows.size(); ++step) {
      const Interval span = spans.at(step);
      const Interval panes = panes_within(span);
      const Core* core = core_within(span);
      const Interval inner = core != nullptr ? core->span : (panes.empty() ? Interval{} : times_of(panes));
      windows[step].before = inner.empty() ? span : Interval{span.from, inner.from - 1};
      windows[step].after = inner.empty() ? Interval{} : Interval{inner.to + 1, span.to};
      feed.require(windows[step].before);
      feed.require(windows[step].after);
      if (core != nullptr) {
        windows[step].panes.push_back(&core->column);
        reader.pieces.reused += panes.size();
      } else {
        used.add(panes);
      }
    }
    leases_.add({panes_within(spans.first).from, kLatest}, reader.until);
    drop_unleased();
    const std::int64_t built = build_finest(feed, used);
    reader.pieces.built += built;
    reader.pieces.reused += used.size() - built;
    for (std::size_t step = 0; step < windows.size(); ++step) {
      if (!windows[step].panes.empty()) continue;
      for (const PaneKey key : cover(panes_within(spans.at(step)), reader.levels))
        windows[step].panes.push_back(&ready(key, feed));
    }
    if (std::exchange(resized_, false)) measure();
    return windows;
  }

  // Windows move on, and kept steps stand in for the panes behind them.
  void drop_unleased() {
    if (Clock::now() < trimmed_at_ + kTrimEvery || rows_in_use_ != 0) return;
    trimmed_at_ = Clock::now();
    const IntervalSet leased = leases_.live();
    std::erase_if(cores_, [&](const Core& core) { return trimmed_at_ > core.until; });
    std::erase_if(columns_, [&](const auto& entry) { return !leased.contains(entry.first.finest()); });
    resized_ = true;
  }

  // Returns how many had to be built or repaired.
  std::int64_t build_finest(SeriesStore& feed, const IntervalSet& wanted) {
    IntervalSet missing = wanted;
    std::int64_t repaired = 0;
    for (auto entry = columns_.begin(); entry != columns_.end() && entry->first.size == 1; ++entry) {
      auto& [key, column] = *entry;
      if (!wanted.contains(key.finest())) continue;
      missing.remove(key.finest());
      if (column.stale.empty()) continue;
      const Interval times = times_of(key.finest());
      feed.require(times);
      repair(column, [&](PaneRows::Row row, State& state) { add_samples(state, row, times, feed.table()); });
      ++repaired;
    }
    for (const Interval run : missing) build_run(feed, run);
    return missing.size() + repaired;
  }

  // Decodes each series once for all the panes of the run.
  void build_run(SeriesStore& feed, Interval run) {
    feed.require(times_of(run));
    const SeriesTable& table = feed.table();
    // Panes before the first sample or after the last hold no states.
    Interval seen;
    for (const Slot slot : table.order()) seen = seen.hull(table[slot].seen);
    const Interval filled = run.intersection({floor_div(seen.from - 1, width_), floor_div(seen.to - 1, width_)});
    promql::Claim::check(static_cast<std::size_t>(run.size()), sizeof(Column));
    promql::Claim::check(static_cast<std::size_t>(filled.size()), rows_.count() * sizeof(State));
    std::vector<Column> built(static_cast<std::size_t>(run.size()));
    for (std::int64_t pane = filled.from; pane <= filled.to; ++pane) {
      built[static_cast<std::size_t>(pane - run.from)].states.resize(rows_.count(), empty_);
    }
    const double samples = feed.volume().samples_in(static_cast<double>(times_of(run).size()));
    parallel_for(rows_.count(), (100 + (5 * samples)) * rows_.series_each(), [&](std::size_t row) {
      rows_.for_each_series(row, [&](Slot slot) {
        for (Samples rest = live_samples(table[slot].data, times_of(run)); !rest.empty();) {
          const std::int64_t pane = floor_div(rest.front().time - 1, width_);
          const auto end = std::ranges::upper_bound(rest, times_of({pane, pane}).to, {}, &Sample::time);
          add(built.at(static_cast<std::size_t>(pane - run.from)).states[row], {rest.begin(), end});
          rest = {end, rest.end()};
        }
      });
    });
    for (std::int64_t pane = run.from; Column& column : built) count_bytes(columns_[{1, pane++}] = std::move(column));
  }

  // The finest panes under it are ready.
  const Column& ready(PaneKey key, const SeriesStore& feed) {
    if (const auto found = columns_.find(key); found != columns_.end() && found->second.stale.empty())
      return found->second;
    std::vector<const Column*> children;
    for (std::int64_t index = 0; index < kPaneFanOut; ++index) children.push_back(&ready(key.child(index), feed));
    const auto [entry, is_new] = columns_.try_emplace(key);
    if (is_new && std::ranges::all_of(children, [](const Column* child) { return child->states.empty(); })) {
      return entry->second;
    }
    if (is_new) entry->second = unbuilt_column(feed);
    repair(entry->second, [&](PaneRows::Row row, State& state) {
      for (const Column* child : children) {
        if (row < child->states.size()) state.merge(child->states[row]);
      }
    });
    return entry->second;
  }

  template <class Summarize>
  void repair(Column& column, Summarize summarize) {
    std::vector<Slot>& stale = column.stale;
    rows_.to_rows(stale);
    column.states.reserve(rows_.count());
    column.states.resize(rows_.count(), empty_);
    parallel_for(stale.size(), 50 * rows_.series_each(),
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
    std::size_t bytes = sizeof *this + rows_.bytes();
    for (const Core& core : cores_) bytes += core.column.bytes;
    for (const auto& [key, column] : columns_) bytes += column.bytes;
    memory.set(bytes);
  }

  const Millis width_;
  const State empty_;
  // Columns change only while they are stale, and go stale only under the feed's exclusive lock. So a column that is
  // ready can be read without this mutex.
  std::mutex mutex_;
  std::map<PaneKey, Column> columns_;
  PaneRows rows_;
  std::list<Core> cores_;
  bool resized_ = false;
  mutable std::atomic<bool> has_negative_zero_ = false;
  std::atomic<int> rows_in_use_ = 0;  // They point into the columns.
  Leases leases_;
  Instant trimmed_at_ = Clock::now();
};

}  // namespace

std::shared_ptr<Panes> Panes::create(const planner::Choice& choice, Meters& meters) {
  const auto of = [&]<class State>(State empty) -> std::shared_ptr<Panes> {
    return std::make_shared<PanesOf<State>>(choice, std::move(empty), meters);
  };
  const auto& [family, sketch] = choice.forms.front();
  if (!sketch)
    return summary::with_state_type(family, [&]<class State>(std::type_identity<State>) { return of(State{}); });
  return sketch->family == summary::SketchFamily::Kll
             ? of(SketchOfValues<summary::Kll>{summary::Kll(sketch->shape)})
             : of(SketchOfValues<summary::DDSketch>{summary::DDSketch(sketch->shape)});
}

std::string Panes::key_of(const planner::Choice& choice) {
  const planner::Form& form = choice.forms.front();
  return fmt::format("{} {} {} {}", form.name(), choice.pane, form.sketch ? form.sketch->shape.width : 0,
                     choice.keys ? fmt::format("{}", *choice.keys) : "");
}

}  // namespace precis::metrics
