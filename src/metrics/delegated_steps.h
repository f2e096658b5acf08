#pragma once

#include <array>
#include <map>
#include <optional>

#include "http/body_writer.h"
#include "metrics/query_reply.h"
#include "promql/grid.h"

namespace precis::metrics {

// The upstream's own points for one query on one grid, as text, so that they may be native histograms. It does no I/O
// and does not know which of them are still true. Intervals are numbers of steps.
class DelegatedSteps {
 public:
  // Prometheus sorts series by all their labels. VictoriaMetrics sorts by name first, and then by labels in an order
  // that depends on how it came by them, which is not followed.
  enum class Order : std::uint8_t { ByLabels, ByNameFirst };

  DelegatedSteps(promql::Grid grid, Order order) : grid_(grid), order_(order) {}

  // Fails unless this is a reply for `asked` that joined pieces could reproduce.
  void check(const QueryReply& reply, Interval asked) const;
  // Whether the reply has the kept points at these steps, and no others.
  bool agrees(const QueryReply& reply, Interval steps) const;
  // Takes `steps` from a reply for `asked`.
  void store(const QueryReply& reply, Interval asked, Interval steps);
  void erase(Interval steps);

  // An annotation belongs to a whole reply, so it may not be known of a part of one.
  bool knows_annotations(Interval steps) const;
  // Compresses whatever `write` would have to.
  void prepare(Interval steps, http::Encoding encoding);
  // The whole reply.
  void write(Interval steps, http::BodyWriter& body);

  std::size_t bytes() const;

 private:
  static constexpr std::int64_t kTileSteps = 64;

  struct Tile {
    std::string text;  // Each point begins with a comma.
    std::string deflated;
    std::array<std::uint32_t, kTileSteps + 1> offsets{};

    std::string_view points(Interval places) const;
    // `added` has an entry for each place, which may be empty.
    void replace(Interval places, std::span<const std::string> added);
  };
  using Tiles = std::map<std::int64_t, Tile>;
  struct Series {
    std::string head;
    std::array<Tiles, 2> tiles;  // Of floats, and of histograms.
  };
  using Annotations = std::pair<std::vector<std::string>, std::vector<std::string>>;
  struct Raised {
    IntervalSet perhaps;
    Interval somewhere_in;  // Empty once any of these steps has been replaced.
  };

  template <class Map, class Visit>
  static void for_each_tile(Map& tiles, Interval steps, Visit visit);
  std::string key_of(const promql::Labels& labels) const;
  std::int64_t number_of(Time time) const { return floor_div(time - grid_.phase(), grid_.step); }

  promql::Grid grid_;
  Order order_;
  std::map<std::string, Series> series_;
  std::map<Annotations, Raised> annotations_;
};

}  // namespace precis::metrics
