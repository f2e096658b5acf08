#include "metrics/kept_steps.h"

#include <algorithm>

#include "base/archive.h"
#include "base/parallel.h"
#include "metrics/reply.h"

namespace precis::metrics {
namespace {

using promql::Grid;
using promql::Matrix;

constexpr auto kTileSteps = static_cast<std::int64_t>(Tile::kSteps);
constexpr double kPrintedTileBytes = 4096;
constexpr std::size_t kLeastDeflatedBytes = 1000;

// The part of one tile that lies in a run of steps.
struct Overlap {
  Overlap(std::int64_t tile, Interval steps) : own{tile * kTileSteps, ((tile + 1) * kTileSteps) - 1} {
    const Interval shared = own.intersection(steps);
    in_tile = static_cast<std::size_t>(shared.from - own.from);
    in_run = static_cast<std::size_t>(shared.from - steps.from);
    count = static_cast<std::size_t>(shared.size());
  }

  Interval own;
  std::size_t in_tile;
  std::size_t in_run;
  std::size_t count;
};

Interval tiles_of(Interval steps) { return {floor_div(steps.from, kTileSteps), floor_div(steps.to, kTileSteps)}; }

template <class Tiles, class Visit>
void for_each_tile(Tiles& tiles, Interval steps, Visit visit) {
  const Interval numbers = tiles_of(steps);
  for (auto entry = tiles.lower_bound(numbers.from); entry != tiles.end() && entry->first <= numbers.to; ++entry) {
    visit(entry->second, Overlap(entry->first, steps));
  }
}

// How many tiles these steps of a result fill, for each tile's worth of steps.
double tiles_filled(const Matrix& computed, Interval steps) {
  double filled = 0;
  for (std::size_t index = 0; index < computed.rows(); ++index) {
    for (std::int64_t tile = tiles_of(steps).from; tile <= tiles_of(steps).to; ++tile) {
      const Overlap overlap(tile, steps);
      filled +=
          std::ranges::all_of(computed.row(index).values.subspan(overlap.in_run, overlap.count), promql::is_absent) ? 0
                                                                                                                    : 1;
    }
  }
  return filled / static_cast<double>(tiles_of(steps).size());
}

}  // namespace

KeptSteps::KeptSteps(Grid grid, std::vector<Dependency> dependencies, const Settings& settings, Meters& meters)
    : Derived(meters, Holding::Steps),
      grid_(grid),
      dependencies_(std::move(dependencies)),
      bytes_limit_(settings.memory_limit / 4) {
  measure();
}

std::optional<Matrix> KeptSteps::fill(const Grid& grid, std::size_t root, std::int64_t at_once,
                                      promql::Source::Compute compute) {
  const double most_filled =
      static_cast<double>(bytes_limit_) / (kPrintedTileBytes * static_cast<double>(tiles_of(grid.numbers()).size()));
  for (Interval missing : IntervalSet(grid.numbers()).without(valid_)) {
    while (!missing.empty()) {
      const Interval steps{missing.from,
                           missing.from + ceil_div(missing.size(), ceil_div(missing.size(), at_once)) - 1};
      Matrix computed = compute(grid.numbered(steps));
      if (static_cast<double>(computed.rows()) > most_filled && tiles_filled(computed, steps) > most_filled) {
        return steps == grid.numbers() ? std::move(computed) : compute(grid);
      }
      store(computed, steps, root);
      measure();
      missing.from = steps.to + 1;
    }
  }
  return std::nullopt;
}

void KeptSteps::store(const Matrix& computed, Interval steps, std::size_t root) {
  for (std::size_t index = 0; index < computed.rows(); ++index) {
    if (computed.is_empty_row(index)) continue;
    const promql::ConstRow row = computed.row(index);
    auto& tiles = series_[computed.labels[index]].tiles;
    for (std::int64_t tile = tiles_of(steps).from; tile <= tiles_of(steps).to; ++tile) {
      const Overlap overlap(tile, steps);
      const promql::ConstRow part = row.part(overlap.in_run, overlap.count);
      if (!std::ranges::all_of(part.values, promql::is_absent)) tiles[tile].store(overlap.in_tile, part);
    }
    for (std::size_t step = 0; step < row.slack.size(); ++step) {
      const std::int64_t number = steps.from + static_cast<std::int64_t>(step);
      if (row.has(step) && !promql::is_close_enough(row[step])) doubtful_.add({number, number});
    }
  }
  for (const promql::Note& note : computed.notes) {
    IntervalSet& raised = notes_[{note.kind, note.text, note.node - root}];
    for (std::int64_t number = steps.from; const std::uint8_t is_raised : note.steps) {
      if (is_raised != 0) raised.add({number, number});
      ++number;
    }
  }
  has_slack_ = has_slack_ || computed.slack() == promql::Slack::Possible;
  valid_.add(steps);
}

Matrix KeptSteps::extract(const Grid& grid, std::size_t root, Absentees absentees) const {
  const Interval tiles = tiles_of(grid.numbers());
  std::vector<promql::Labels> labels;
  std::vector<const Series*> listed;
  for (const auto& [own_labels, series] : series_) {
    const auto first = series.tiles.lower_bound(tiles.from);
    if (absentees == Absentees::LeftOut && (first == series.tiles.end() || first->first > tiles.to)) continue;
    labels.push_back(own_labels);
    listed.push_back(&series);
  }
  Matrix result(std::move(labels), grid.count, has_slack_ ? promql::Slack::Possible : promql::Slack::None);
  parallel_for(listed.size(), 2 * static_cast<double>(grid.count), [&](std::size_t index) {
    const promql::Row row = result.row(index);
    for_each_tile(listed[index]->tiles, grid.numbers(), [&](const Tile& tile, const Overlap& overlap) {
      promql::overlay(tile.row(overlap.in_tile, overlap.count), row.part(overlap.in_run, overlap.count));
    });
  });
  result.notes = notes(grid, root);
  return result;
}

std::vector<promql::Note> KeptSteps::notes(const Grid& grid, std::size_t root) const {
  std::vector<promql::Note> found;
  for (const auto& [key, raised] : notes_) {
    const auto& [kind, text, node] = key;
    std::vector<std::uint8_t> steps(grid.count);
    for (const Interval run : raised.within(grid.numbers())) {
      std::fill_n(steps.begin() + (run.from - grid.numbers().from), run.size(), 1);
    }
    found.push_back({kind, text, root + node, std::move(steps)});
  }
  return found;
}

void KeptSteps::prepare(const Grid& grid, http::Encoding encoding) {
  // A tile of a few points compresses better together with the text around it.
  const auto wants_deflating = [&](const Tile& tile, const Overlap& overlap) {
    return encoding == http::Encoding::Gzip && overlap.count == Tile::kSteps && !tile.is_deflated() &&
           tile.text(0, Tile::kSteps).size() >= kLeastDeflatedBytes;
  };
  std::vector<std::pair<Tile*, Overlap>> unready;
  std::size_t whole_tiles = 0;
  for (auto& [labels, series] : series_) {
    if (series.head.empty()) series.head = series_head(labels) + R"(,"values":[)";
    for_each_tile(series.tiles, grid.numbers(), [&](Tile& tile, const Overlap& overlap) {
      if (tile.is_printed(overlap.in_tile + overlap.count) && !wants_deflating(tile, overlap)) return;
      unready.emplace_back(&tile, overlap);
      whole_tiles += overlap.count == Tile::kSteps ? 1 : 0;
    });
  }
  if (unready.empty()) return;
  const double nanoseconds_each = 200 + (8000 * static_cast<double>(whole_tiles) / static_cast<double>(unready.size()));
  parallel_for(unready.size(), nanoseconds_each, [&](std::size_t index) {
    const auto& [tile, overlap] = unready[index];
    tile->print(grid_.numbered(overlap.own), overlap.in_tile + overlap.count);
    if (wants_deflating(*tile, overlap)) tile->deflate();
  });
  measure();
}

void KeptSteps::write(const Grid& grid, http::BodyWriter& body) {
  if (doubtful_.overlaps(grid.numbers())) promql::undecided("a value");
  prepare(grid, body.encoding());
  body.reserve(series_.size() * (200 + (grid.count * (body.encoding() == http::Encoding::Gzip ? 20 : 36))));
  std::string_view separator;
  body.append("[");
  for (const auto& [labels, series] : series_) {
    bool opened = false;
    for_each_tile(series.tiles, grid.numbers(), [&](const Tile& tile, const Overlap& overlap) {
      const std::string_view text = tile.text(overlap.in_tile, overlap.count);
      if (text.empty()) return;
      if (!std::exchange(opened, true)) {
        body.append(std::exchange(separator, ","));
        body.append(series.head);
        body.append(text.substr(1));
      } else if (overlap.count == Tile::kSteps && tile.is_deflated()) {
        body.append(text, tile.deflated());
      } else {
        body.append(text);
      }
    });
    if (opened) body.append("]}");
  }
  body.append("]");
}

void KeptSteps::invalidate(const Change& change) {
  const std::scoped_lock lock(mutex);
  IntervalSet lost;
  for (const auto& [feed, input] : dependencies_) {
    if (feed == change.feed) lost.add(valid_.within(grid_.numbers_within(input.readers_of(change.times))));
  }
  for (const Interval steps : lost) {
    valid_.remove(steps);
    doubtful_.remove(steps);
    for (auto& [key, raised] : notes_) raised.remove(steps);
    for (auto& [labels, series] : series_) {
      const Interval tiles = tiles_of(steps);
      for (auto entry = series.tiles.lower_bound(tiles.from);
           entry != series.tiles.end() && entry->first <= tiles.to;) {
        const Overlap overlap(entry->first, steps);
        entry->second.clear(overlap.in_tile, overlap.count);
        entry = entry->second.empty() ? series.tiles.erase(entry) : std::next(entry);
      }
    }
  }
  if (lost.empty()) return;
  std::erase_if(series_, [](const auto& entry) { return entry.second.tiles.empty(); });
  std::erase_if(notes_, [](const auto& entry) { return entry.second.empty(); });
  measure();
}

void KeptSteps::save(ArchiveWriter& archive) {
  const std::scoped_lock lock(mutex);
  for (const auto& [feed, input] : dependencies_) archive(input.reach, input.anchored);
  archive(grid_, valid_, doubtful_, notes_, has_slack_, series_);
}

std::shared_ptr<KeptSteps> KeptSteps::load(ArchiveReader& archive, std::span<const FeedId> feeds,
                                           const Settings& settings, Meters& meters) {
  std::vector<Dependency> dependencies;
  for (const FeedId feed : feeds)
    dependencies.push_back({feed, {nullptr, archive.take<Interval>(), archive.take<bool>()}});
  const auto grid = archive.take<Grid>();
  ArchiveReader::require(grid.step > 0);
  auto kept = std::make_shared<KeptSteps>(grid, std::move(dependencies), settings, meters);
  archive(kept->valid_, kept->doubtful_, kept->notes_, kept->has_slack_, kept->series_);
  kept->measure();
  return kept;
}

void KeptSteps::measure() {
  constexpr std::size_t kFixedBytes = 1024;
  constexpr std::size_t kSeriesBytes = 160;
  std::size_t bytes = kFixedBytes;
  for (const auto& [labels, series] : series_) {
    bytes += kSeriesBytes + labels.bytes().size() + series.head.capacity();
    for (const auto& [number, tile] : series.tiles) bytes += tile.bytes();
  }
  memory.set(bytes);
}

}  // namespace precis::metrics
