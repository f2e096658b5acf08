#include "metrics/delegated_steps.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <ranges>

#include "base/parallel.h"
#include "base/size.h"
#include "metrics/reply.h"

namespace precis::metrics {
namespace {

using Point = QueryReply::Point;

std::size_t index(std::int64_t place) { return static_cast<std::size_t>(place); }

std::span<const Point> points_within(std::span<const Point> points, Interval times) {
  const auto first = std::ranges::lower_bound(points, times.from, {}, &Point::time);
  return {first, std::ranges::upper_bound(first, points.end(), times.to, {}, &Point::time)};
}

std::string text_of(const Point& point) {
  std::string text;
  append_point(text, point.time, point.json);
  return text;
}

}  // namespace

std::string_view DelegatedSteps::Tile::points(Interval places) const {
  const std::uint32_t begin = offsets.at(index(places.from));
  return std::string_view(text).substr(begin, offsets.at(index(places.to + 1)) - begin);
}

void DelegatedSteps::Tile::replace(Interval places, std::span<const std::string> added) {
  Tile next;
  for (std::int64_t place = 0; place < kTileSteps; ++place) {
    if (!places.contains(place)) next.text += points({place, place});
    if (places.contains(place) && !added.empty()) next.text += added[index(place - places.from)];
    next.offsets.at(index(place + 1)) = static_cast<std::uint32_t>(next.text.size());
  }
  next.text.shrink_to_fit();
  *this = std::move(next);
}

// Calls `visit(tile, places)` for each tile that has any of these steps.
template <class Map, class Visit>
void DelegatedSteps::for_each_tile(Map& tiles, Interval steps, Visit visit) {
  for (auto entry = tiles.lower_bound(floor_div(steps.from, kTileSteps));
       entry != tiles.end() && entry->first * kTileSteps <= steps.to; ++entry) {
    const std::int64_t first = entry->first * kTileSteps;
    visit(entry->second, Interval{steps.from - first, steps.to - first}.intersection({0, kTileSteps - 1}));
  }
}

std::string DelegatedSteps::key_of(const promql::Labels& labels) const {
  if (order_ == Order::ByLabels) return std::string(labels.bytes());
  return fmt::format("{}{}{}", labels.get(promql::kMetricName), '\0', labels.without_name().bytes());
}

void DelegatedSteps::check(const QueryReply& reply, Interval asked) const {
  reply.require_whole();
  if (reply.result_type != "matrix") fail(ErrorCode::Unsupported, "the upstream's answer is not a matrix");
  std::optional<std::string> previous;
  for (const auto& [labels, points] : reply.series) {
    std::string key = key_of(labels);
    if (order_ == Order::ByLabels && previous && *previous >= key)
      fail(ErrorCode::Unsupported, "the upstream orders this answer in its own way");
    previous = std::move(key);
    for (const Point& point : points) {
      const std::int64_t number = number_of(point.time);
      if (!asked.contains(number) || grid_.numbered({number, number}).start != point.time) {
        fail(ErrorCode::Unsupported, "the upstream moved the steps of this range");
      }
    }
  }
}

bool DelegatedSteps::agrees(const QueryReply& reply, Interval steps) const {
  if (steps.empty()) return true;
  std::size_t matched = 0;
  for (const auto& [labels, points] : reply.series) {
    const auto series = series_.find(key_of(labels));
    for (const Point& point : points_within(points, grid_.numbered(steps).times())) {
      if (series == series_.end()) return false;
      std::string_view kept;
      for_each_tile(series->second.tiles.at(point.is_histogram() ? 1 : 0),
                    {number_of(point.time), number_of(point.time)},
                    [&](const Tile& tile, Interval place) { kept = tile.points(place); });
      if (!is_same_value(kept, text_of(point))) return false;
      ++matched;
    }
  }
  std::size_t held = 0;
  for (const Series& series : series_ | std::views::values) {
    for (const Tiles& tiles : series.tiles) {
      for_each_tile(tiles, steps, [&](const Tile& tile, Interval places) {
        for (std::int64_t place = places.from; place <= places.to; ++place)
          held += tile.points({place, place}).empty() ? 0 : 1;
      });
    }
  }
  return held == matched;
}

void DelegatedSteps::erase(Interval steps) {
  for (Series& series : series_ | std::views::values) {
    for (Tiles& tiles : series.tiles) {
      for_each_tile(tiles, steps, [](Tile& tile, Interval places) {
        if (!tile.points(places).empty()) tile.replace(places, {});
      });
      std::erase_if(tiles, [](const auto& entry) { return entry.second.text.empty(); });
    }
  }
  std::erase_if(series_, [](const auto& entry) { return std::ranges::all_of(entry.second.tiles, &Tiles::empty); });
  for (Raised& raised : annotations_ | std::views::values) {
    raised.perhaps.remove(steps);
    if (raised.somewhere_in.overlaps(steps)) raised.somewhere_in = {};
  }
  std::erase_if(annotations_, [](const auto& entry) { return entry.second.perhaps.empty(); });
}

void DelegatedSteps::store(const QueryReply& reply, Interval asked, Interval steps) {
  erase(steps);
  for (const auto& [labels, all_points] : reply.series) {
    for (auto points = points_within(all_points, grid_.numbered(steps).times()); !points.empty();) {
      const std::int64_t tile = floor_div(number_of(points.front().time), kTileSteps);
      const Interval shared = steps.intersection({tile * kTileSteps, ((tile + 1) * kTileSteps) - 1});
      std::array<std::vector<std::string>, 2> added;
      for (; !points.empty() && number_of(points.front().time) <= shared.to; points = points.subspan(1)) {
        std::vector<std::string>& texts = added.at(points.front().is_histogram() ? 1 : 0);
        texts.resize(index(shared.size()));
        texts[index(number_of(points.front().time) - shared.from)] = text_of(points.front());
      }
      Series& series = series_[key_of(labels)];
      if (series.head.empty()) series.head = series_head(labels);
      const Interval places{shared.from - (tile * kTileSteps), shared.to - (tile * kTileSteps)};
      for (std::size_t kind = 0; kind < added.size(); ++kind) {
        if (!added.at(kind).empty()) series.tiles.at(kind)[tile].replace(places, added.at(kind));
      }
    }
  }
  if (reply.warnings.empty() && reply.infos.empty()) return;
  Raised& raised = annotations_[{reply.warnings, reply.infos}];
  raised.perhaps.add(steps);
  raised.somewhere_in = asked;
}

bool DelegatedSteps::knows_annotations(Interval steps) const {
  int kinds = 0;
  for (const Raised& raised : annotations_ | std::views::values) {
    if (!raised.perhaps.overlaps(steps)) continue;
    if (++kinds > 1 || raised.somewhere_in.empty() || !steps.contains(raised.somewhere_in)) return false;
  }
  return true;
}

void DelegatedSteps::prepare(Interval steps, http::Encoding encoding) {
  if (encoding != http::Encoding::Gzip) return;
  std::vector<Tile*> unready;
  for (Series& series : series_ | std::views::values) {
    for (Tiles& tiles : series.tiles) {
      for_each_tile(tiles, steps, [&](Tile& tile, Interval places) {
        if (places.size() == kTileSteps && tile.deflated.empty()) unready.push_back(&tile);
      });
    }
  }
  parallel_for(unready.size(), 8000,
               [&](std::size_t turn) { unready[turn]->deflated = http::deflate_alone(unready[turn]->text); });
}

void DelegatedSteps::write(Interval steps, http::BodyWriter& body) {
  static constexpr std::array<std::string_view, 2> kLists{R"(,"values":[)", R"(,"histograms":[)"};
  prepare(steps, body.encoding());
  body.reserve(series_.size() * (200 + (index(steps.size()) * (body.encoding() == http::Encoding::Gzip ? 20 : 36))));
  open_reply(body, "matrix");
  body.append("[");
  std::string_view separator;
  for (const Series& series : series_ | std::views::values) {
    bool is_begun = false;
    for (std::size_t kind = 0; kind < kLists.size(); ++kind) {
      bool is_open = false;
      for_each_tile(series.tiles.at(kind), steps, [&](const Tile& tile, Interval places) {
        const std::string_view text = tile.points(places);
        if (text.empty()) return;
        if (!std::exchange(is_begun, true)) body.append(std::string(std::exchange(separator, ",")) + series.head);
        if (!std::exchange(is_open, true)) {
          body.append(kLists.at(kind));
          body.append(text.substr(1));
        } else if (places.size() == kTileSteps) {
          body.append(text, tile.deflated);
        } else {
          body.append(text);
        }
      });
      if (is_open) body.append("]");
    }
    if (is_begun) body.append("}");
  }
  body.append("]}");
  for (const auto& [texts, raised] : annotations_) {
    for (const auto& [key, list] : {std::pair("warnings", &texts.first), std::pair("infos", &texts.second)}) {
      if (list->empty() || !raised.perhaps.overlaps(steps)) continue;
      body.append(fmt::format(R"(,"{}":[{}])", key, fmt::join(*list | std::views::transform(json_string), ",")));
    }
  }
  body.append("}");
}

std::size_t DelegatedSteps::bytes() const {
  constexpr std::size_t kNodeBytes = 48;
  std::size_t bytes = 0;
  for (const auto& [key, series] : series_) {
    bytes += sizeof(Series) + kNodeBytes + key.capacity() + series.head.capacity();
    for (const Tile& tile : series.tiles | std::views::join | std::views::values) {
      bytes += allocated_bytes(sizeof(Tile) + kNodeBytes) + allocated_bytes(tile.text.capacity()) +
               allocated_bytes(tile.deflated.capacity());
    }
  }
  return bytes;
}

}  // namespace precis::metrics
